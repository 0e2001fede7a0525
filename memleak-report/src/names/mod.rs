//! Short names for C++ functions and types.

mod library;

pub use library::{is_own_type, is_runtime_library};

mod mangled;
#[cfg(test)]
mod tests;

/// Template arguments past this many bytes become "...".
const MAX_ARGUMENTS: usize = 60;
/// Ends a name that was too long to keep whole, and stands for arguments that are left out.
const ELLIPSIS: &str = "...";

/// What the standard library's templates take when the source says nothing.
const DEFAULT_ARGUMENTS: [&str; 7] = [
    "std::allocator<",
    "std::char_traits<",
    "std::default_delete<",
    "std::equal_to<",
    "std::hash<",
    "std::less<",
    "(__gnu_cxx::_Lock_policy)2",
];
const INLINE_NAMESPACES: [&str; 2] = ["__cxx11::", "__1::"];
const QUALIFIERS: [&str; 4] = [" const", " volatile", " &&", " &"];
/// The operators that look like brackets or separators, longest first.
const OPERATORS: [&str; 14] =
    ["<=>", "<<=", ">>=", "->*", "()", "[]", "<<", ">>", "<=", ">=", "->", "<", ">", ","];

/// A function's or a type's name as its source would have it: without return type, parameters or
/// default template arguments, and with `std::string` for what that expands to. Names in other
/// languages lose only the ends of long lists of type arguments.
pub fn short_name(name: &str) -> String {
    let demangled = mangled::without_signature(name);
    let name = demangled.as_deref().unwrap_or(name);
    Shortener::default().run(name).unwrap_or_else(|| name.into())
}

/// A bracket that is still open.
struct Group {
    bracket: char,
    /// The text before it, back to the enclosing bracket or comma.
    before: String,
    /// The items that a comma has ended.
    items: Vec<String>,
}

#[derive(Default)]
struct Shortener {
    open: Vec<Group>,
    text: String,
    /// Where the outermost text's last word starts. In a function, a return type comes before it.
    name_start: usize,
    /// From `operator` on, as in `operator new`, a space does not start another word.
    in_operator: bool,
}

impl Shortener {
    /// `None` if the brackets do not match.
    fn run(mut self, name: &str) -> Option<String> {
        let cut_short = name.strip_suffix(ELLIPSIS);
        let mut rest = cut_short.unwrap_or(name);
        while !rest.is_empty() {
            rest = self.step(rest)?;
        }
        if cut_short.is_none() {
            return self.open.is_empty().then_some(self.text);
        }
        if self.open.is_empty() {
            self.text += ELLIPSIS;
        } else {
            // Only the finished items of the outermost bracket are known.
            self.open.truncate(1);
            self.text = ELLIPSIS.into();
            self.close("");
        }
        Some(self.text.split_off(self.name_start))
    }

    /// Takes one token, and returns what follows it.
    fn step<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let after_word = self.text.ends_with(is_word);
        let namespace = INLINE_NAMESPACES.iter().find_map(|name| text.strip_prefix(name));
        if let Some(rest) = namespace.filter(|_| self.text.ends_with("::")) {
            return Some(rest);
        }
        if let Some(tag) = text.strip_prefix("[abi:").or(text.strip_prefix(" [clone ")) {
            return Some(tag.split_once(']').map_or("", |(_, rest)| rest));
        }
        if let Some(rest) = text.strip_prefix("operator")
            && !after_word
            && !rest.starts_with(|c| is_word(c) || c == ':')
        {
            let sign = OPERATORS.iter().find(|&sign| rest.starts_with(sign)).unwrap_or(&"");
            self.in_operator |= self.open.is_empty();
            return Some(self.copy(text, "operator".len() + sign.len()));
        }
        if text.starts_with("->") {
            return Some(self.copy(text, 2));
        }
        let next = text.chars().next()?;
        let rest = &text[next.len_utf8()..];
        // In an expression, each operand has parentheses.
        let compares = self.text.trim_end_matches('<').ends_with(')') && !self.after_operator();
        match (self.open.last_mut(), next) {
            (_, '<') if compares => self.text.push(next),
            (_, '<' | '(' | '{') => {
                let before = std::mem::take(&mut self.text);
                self.open.push(Group { bracket: next, before, items: Vec::new() });
            }
            (Some(group), _) if next == closing(group.bracket) => return Some(self.close(rest)),
            (_, ')' | '}') => return None,
            (Some(group), ',') if rest.starts_with(' ') => {
                group.items.push(std::mem::take(&mut self.text));
                return Some(&rest[1..]);
            }
            (None, ' ') if !self.in_operator => {
                self.text.push(next);
                self.name_start = self.text.len();
            }
            _ => self.text.push(next),
        }
        Some(rest)
    }

    fn copy<'a>(&mut self, text: &'a str, length: usize) -> &'a str {
        self.text += &text[..length];
        &text[length..]
    }

    fn after_operator(&self) -> bool {
        OPERATORS.iter().any(|sign| {
            self.text.strip_suffix(sign).is_some_and(|before| before.ends_with("operator"))
        })
    }

    /// Ends the innermost bracket, and returns what is left of the text after it.
    fn close<'a>(&mut self, rest: &'a str) -> &'a str {
        let Some(Group { bracket, before, mut items }) = self.open.pop() else { return rest };
        items.push(std::mem::replace(&mut self.text, before).trim_end().into());
        if bracket == '('
            && let Some(rest) = self.after_parameters(rest)
        {
            if self.open.is_empty() {
                self.text.drain(..std::mem::take(&mut self.name_start));
            }
            return rest;
        }
        let after_operator = self.open.is_empty() && self.in_operator || self.after_operator();
        if bracket == '<' && (self.text.ends_with(is_word) || after_operator) {
            // An empty parameter pack leaves an empty argument.
            items.retain(|item| !item.is_empty());
            drop_defaults(&mut items);
            if self.use_alias(&items) {
                return rest;
            }
            cut(&mut items);
        }
        self.text.push(bracket);
        self.text += &items.join(", ");
        self.text.push(closing(bracket));
        rest
    }

    /// What follows the qualifiers, if the parentheses that have just ended were a function's.
    fn after_parameters<'a>(&self, rest: &'a str) -> Option<&'a str> {
        let follows_name = if self.open.is_empty() && self.in_operator {
            !self.text.ends_with("::")
        } else {
            self.text.ends_with(|c| is_word(c) || c == '>') || self.after_operator()
        };
        let rest = QUALIFIERS.iter().fold(rest, |rest, it| rest.strip_prefix(it).unwrap_or(rest));
        let ends_name =
            rest.is_empty() || ["::", "#", " [clone "].iter().any(|it| rest.starts_with(it));
        (follows_name && ends_name && !self.text.ends_with("decltype")).then_some(rest)
    }

    /// Turns `std::basic_string<char>` into `std::string`, and likewise views and streams.
    fn use_alias(&mut self, arguments: &[String]) -> bool {
        let prefix = match arguments {
            [only] if only == "char" => "",
            [only] if only == "wchar_t" => "w",
            _ => return false,
        };
        let scope = self.text.trim_end_matches(is_word);
        let at = scope.len();
        let has_alias = scope.ends_with("std::") && self.text[at..].starts_with("basic_");
        if has_alias {
            self.text.replace_range(at..at + "basic_".len(), prefix);
        }
        has_alias
    }
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn closing(bracket: char) -> char {
    match bracket {
        '<' => '>',
        '(' => ')',
        _ => '}',
    }
}

fn drop_defaults(arguments: &mut Vec<String>) {
    while let [_, .., last] = &arguments[..]
        && DEFAULT_ARGUMENTS.iter().any(|default| last.starts_with(default))
    {
        arguments.pop();
    }
}

fn cut(arguments: &mut Vec<String>) {
    let mut length = 0;
    let too_long = arguments.iter().position(|argument| {
        length += argument.len();
        length > MAX_ARGUMENTS
    });
    if let Some(at) = too_long {
        arguments.truncate(at);
        arguments.push(ELLIPSIS.into());
    }
}
