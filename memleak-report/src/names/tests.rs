use super::short_name;

const STRING: &str =
    "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";

/// In each long name, `$` stands for [`STRING`].
#[track_caller]
fn assert_shortened(cases: &[(&str, &str)]) {
    for (long, short) in cases {
        assert_eq!(short_name(&long.replace('$', STRING)), *short, "{long}");
        assert_eq!(short_name(short), *short);
    }
}

#[test]
fn a_type_reads_as_in_its_source() {
    assert_shortened(&[
        ("$", "std::string"),
        (
            "std::__1::basic_string_view<wchar_t, std::__1::char_traits<wchar_t>>",
            "std::wstring_view",
        ),
        (
            "std::map<$, unsigned long, std::less<$ >, std::allocator<std::pair<$ const, unsigned long> > >",
            "std::map<std::string, unsigned long>",
        ),
        (
            "std::set<int, std::greater<int>, std::allocator<int> >",
            "std::set<int, std::greater<int>>",
        ),
        ("std::function<void ($ const&)>", "std::function<void (std::string const&)>"),
        ("serve(int)::Request", "serve::Request"),
        ("Row<$, $, $, $, $, $, $ >", &format!("Row<{}...>", "std::string, ".repeat(5))),
    ]);
}

#[test]
fn a_function_loses_its_return_type_and_parameters() {
    assert_shortened(&[
        ("a::b[abi:cxx11]($ const&) const & [clone .isra.0] [clone .cold]", "a::b"),
        ("unsigned long* a::f<$ >(int)", "a::f<std::string>"),
        ("void (anonymous namespace)::f<int>(int)", "(anonymous namespace)::f<int>"),
        ("decltype ({parm#1}->size()) f<A>(A*)", "f<A>"),
        ("std::enable_if<(1)<(2), void>::type f<1>()", "f<1>"),
        ("std::enable_if<((2)>(1)), void>::type f<2>()", "f<2>"),
        ("A::run(int) const::{lambda($)#2}::operator()($) const", "A::run::{lambda#2}::operator()"),
        ("void call<f(int)::{lambda()#1}>(int)", "call<f::{lambda#1}>"),
    ]);
}

#[test]
fn operators_are_not_brackets() {
    assert_shortened(&[
        ("operator new[](unsigned long)", "operator new[]"),
        ("A::operator unsigned long() const", "A::operator unsigned long"),
        ("A::operator<(A const&)", "A::operator<"),
        ("A::operator->()", "A::operator->"),
        ("A::operator+=(int)", "A::operator+="),
        ("Log& operator<< <$ >(Log&, $)", "operator<< <std::string>"),
        ("void A::operator()<int>(int)", "A::operator()<int>"),
        ("void cooperator<int>(int)", "cooperator<int>"),
    ]);
}

#[test]
fn a_name_that_was_cut_or_left_mangled_is_read_as_far_as_it_goes() {
    assert_shortened(&[
        ("void f<int>($, std::map<int, std::al...", "f<int>"),
        ("void A<int>::empl...", "A<int>::empl..."),
        ("void f<int, std::map<int, std::al...", "f<int, ...>"),
        (
            "_ZSt11make_sharedI1AJEESt10shared_ptrINSt9enable_ifIXntsrSt8is_arrayIT_E5valueES4_E4typeEEDpOT0_",
            "std::make_shared<A>",
        ),
    ]);
}

#[test]
fn other_names_stay_as_they_are() {
    for name in [
        "grow.isra.0",
        "unsigned long",
        "main.(*Cache).Put",
        "app::run::{{closure}}",
        "<fn(u8) -> u8 as core::ops::function::FnOnce<(u8,)>>::call_once",
        "<std::collections::hash::map::HashMap<K,V,S> as core::iter::traits::collect::Extend<(K,V)>>::extend",
        "<script>alert(1)</script>",
        "a)b(",
        "_Z",
    ] {
        assert_eq!(short_name(name), name);
    }
}

#[test]
fn any_text_comes_out_no_longer() {
    let pieces = "<|>|(|)|{|}|, | |é|f|::|operator|std::basic_|<char>|[abi:| [clone |]| const";
    let pieces: Vec<_> = pieces.split('|').collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let name: String =
            (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        assert!(short_name(&name).len() <= name.len(), "{name}");
        short_name(&(name + "..."));
    }
}
