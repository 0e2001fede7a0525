//! The program's variables: of modules, classes, closures and running functions.

use rustc_hash::FxHashSet;

use super::Python;
use super::layout::*;
use crate::memory::WORD;
use crate::runtime::Root;
use crate::runtime::graph::Roots;
use crate::runtime::reader::is_identifier;

/// Over all threads.
const MAX_FRAMES: usize = 50_000;
const MAX_THREADS: usize = 10_000;

impl Python<'_> {
    /// The best name for an object comes first.
    pub(super) fn roots(&mut self) -> Roots {
        let mut roots = Roots::default();
        let modules = self.modules();
        for (name, module, globals) in &modules {
            roots.add(Root::Global(name.clone()), *module);
            roots.add(Root::Global(format!("{name}.__dict__")), *globals);
        }
        let mut next = roots.0.len();
        for (name, _, globals) in &modules {
            self.add_attributes(name, *globals, &mut roots);
        }
        // A class adds its attributes to the end, so nested classes and methods get their turn.
        let mut seen = FxHashSet::default();
        while let Some((root, object)) = roots.0.get(next).cloned() {
            if let (Root::Global(name), true) = (root, seen.insert(object)) {
                self.add_class(object, &mut roots);
                self.add_closure(&name, object, &mut roots);
            }
            next += 1;
        }
        self.add_locals(&mut roots);
        roots
    }

    /// An import moves a module to the end of `sys.modules` when it is done, so a module that
    /// defines a variable comes before those that import it. `__main__` is never done.
    fn modules(&mut self) -> Vec<(String, u64, u64)> {
        let values = &mut self.classes.values;
        let all = values.attribute(self.interpreter.sys, "modules").unwrap_or(0);
        let all: Vec<_> = values.attributes(all).collect();
        let mut modules = Vec::new();
        for (_, module) in all {
            let globals = values.reader.pointer(module + MODULE_DICT);
            modules.extend(values.module_name(globals).map(|name| (name, module, globals)));
        }
        modules.sort_by_key(|(name, ..)| name == "__main__");
        modules
    }

    fn add_attributes(&mut self, owner: &str, dict: u64, roots: &mut Roots) {
        for (name, value) in self.classes.values.attributes(dict) {
            if is_identifier(&name) {
                roots.add(Root::Global(format!("{owner}.{name}")), value);
            }
        }
    }

    fn add_class(&mut self, object: u64, roots: &mut Roots) {
        if let Some(class) = self.classes.class(object) {
            let name = self.classes.groups.type_name(class.kind).unwrap_or_default().to_owned();
            let dict = self.classes.values.reader.pointer(object + TP_DICT);
            self.add_attributes(&name, dict, roots);
        }
    }

    fn add_closure(&mut self, function: &str, object: u64, roots: &mut Roots) {
        let values = &mut self.classes.values;
        let (layout, types) = (values.layout, values.types);
        let code = values.reader.pointer(object + layout.function_code);
        if !values.is(object, types.function) || !values.is(code, types.code) {
            return;
        }
        let cells = values.tuple_at(object + layout.function_closure);
        let names = values.tuple_at(code + layout.code_captured);
        for (cell, name) in cells.into_iter().rev().zip(names.into_iter().rev()) {
            if let Some(variable) = values.name(name) {
                let root = Root::Closure { function: function.into(), variable };
                roots.add(root, values.reader.pointer(cell + CELL_VALUE));
            }
        }
    }

    fn add_locals(&mut self, roots: &mut Roots) {
        let layout = self.interpreter.layout;
        let mut thread = self.classes.values.reader.pointer(self.interpreter.threads);
        let mut frames = Vec::new();
        for _ in 0..MAX_THREADS {
            let reader = &mut self.classes.values.reader;
            let mut frame = reader.pointer(thread + layout.thread_frame.0);
            if let Some(offset) = layout.thread_frame.1 {
                frame = reader.pointer(frame + offset);
            }
            while frame != 0 && frames.len() < MAX_FRAMES {
                frames.push(frame);
                frame = reader.pointer(frame + layout.frame_previous);
            }
            thread = reader.pointer(thread + THREAD_NEXT);
            if thread == 0 {
                break;
            }
        }
        // A caller passes its variables on, so the outermost frame has the best name.
        frames.into_iter().rev().for_each(|frame| _ = self.add_frame(frame, roots));
    }

    fn add_frame(&mut self, frame: u64, roots: &mut Roots) -> Option<()> {
        /// Since 3.14 a frame's references have a tag in their low bits.
        const TAG: u64 = 3;
        let values = &mut self.classes.values;
        let (layout, types) = (values.layout, values.types);
        let code = values.reader.pointer(frame + layout.frame_code) & !TAG;
        values.is(code, types.code).then_some(())?;
        let globals = values.reader.pointer(frame + layout.frame_globals);
        let name = values.name_at(code + layout.code_name)?;
        let function = values.module_name(globals).map_or(name.clone(), |m| format!("{m}.{name}"));
        let mut names = values.tuple_at(code + layout.code_locals);
        if layout.minor < 11 {
            // The cells' names are in a tuple of their own, after that of the captured variables.
            names.extend(values.tuple_at(code + layout.code_captured + WORD));
            names.extend(values.tuple_at(code + layout.code_captured));
        }
        for (index, name) in (0..).zip(names) {
            let mut value =
                values.reader.pointer(frame + layout.frame_locals + index * WORD) & !TAG;
            if values.is(value, types.cell) {
                value = values.reader.pointer(value + CELL_VALUE);
            }
            if let Some(variable) = values.name(name) {
                roots.add(Root::Local { function: function.clone(), variable }, value);
            }
        }
        Some(())
    }
}
