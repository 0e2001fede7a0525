// A Python extension. Both functions return the length of a caption; `describe` leaks the caption.
#include <Python.h>

static PyObject *caption_of(PyObject *item) { return PyUnicode_FromFormat("Picture of %S", item); }

static PyObject *describe(PyObject *module, PyObject *item) {
    PyObject *caption = caption_of(item);
    return caption ? PyLong_FromSsize_t(PyUnicode_GET_LENGTH(caption)) : NULL;
}

static PyObject *tidy(PyObject *module, PyObject *item) {
    PyObject *caption = caption_of(item);
    PyObject *length = caption ? PyLong_FromSsize_t(PyUnicode_GET_LENGTH(caption)) : NULL;
    Py_XDECREF(caption);
    return length;
}

static PyMethodDef functions[] = {{"describe", describe, METH_O}, {"tidy", tidy, METH_O}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "captions", .m_methods = functions};

PyMODINIT_FUNC PyInit_captions(void) { return PyModuleDef_Init(&definition); }
