//! The SQL lexer. It determines where quotes, comments and statements end.

use std::borrow::Cow;

use super::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Space,
    Comment,
    /// A comment whose text some servers run, such as `/*!80000 … */`.
    Conditional,
    /// A number with an empty exponent, such as `1.e`. Some servers silently skip it.
    Malformed,
    /// A keyword, a bare name or a number.
    Word,
    Parameter,
    /// A string or a name, in any kind of quotes.
    Quoted,
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub(crate) kind: Kind,
    pub(crate) text: &'a str,
}

impl<'a> Token<'a> {
    pub(crate) fn is_code(&self) -> bool {
        !matches!(self.kind, Kind::Space | Kind::Comment)
    }

    /// Whether this token is the keyword or symbol `text`, ignoring case.
    pub(crate) fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    /// Whether this token is one of the space-separated `words`.
    pub(crate) fn is_any_of(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.is(word))
    }

    /// Returns the text inside the quotes. Backslash escapes are not decoded.
    pub(crate) fn to_unquoted(self) -> Cow<'a, str> {
        if self.kind != Kind::Quoted {
            return self.text.into();
        }
        let text = self.text.trim_start_matches(['e', 'E', 'u', 'U', '&']);
        let (quote, rest) = text.split_at(find_dollar_tag(text).map_or(1, str::len));
        match quote {
            "[" => rest.trim_suffix(']').into(),
            "'" | "\"" | "`" => rest.trim_suffix(quote).replace(&quote.repeat(2), quote).into(),
            tag => rest.trim_suffix(tag).into(),
        }
    }
}

impl Dialect {
    /// Splits `sql` into tokens whose concatenation equals `sql`.
    pub(crate) fn tokenize<'a>(&self, mut sql: &'a str) -> impl Iterator<Item = Token<'a>> {
        std::iter::from_fn(move || {
            let first = sql.chars().next()?;
            let scanned = self.lexical_rules.iter().find_map(|rule| rule.scan_token(sql));
            let (kind, len) = scanned.unwrap_or_else(|| scan_standard_token(sql, first));
            let text;
            (text, sql) = sql.split_at(len);
            Some(Token { kind, text })
        })
    }

    /// Returns the tokens that are neither space nor comment.
    pub(crate) fn tokenize_code<'a>(&self, sql: &'a str) -> Vec<Token<'a>> {
        self.tokenize(sql).filter(Token::is_code).collect()
    }

    /// Returns `sql` on one line, without comments or a semicolon.
    pub(crate) fn format_one_line(&self, sql: &str) -> String {
        let mut line = String::new();
        for token in self.tokenize(sql).filter(|token| !token.is(";")) {
            if token.is_code() {
                line.push_str(token.text);
            } else if !line.ends_with(' ') {
                line.push(' ');
            }
        }
        line.trim().to_owned()
    }
}

/// Returns `text` with a space for each character other than a line break, so that positions after
/// it are unchanged.
pub(crate) fn replace_with_spaces(text: &str) -> String {
    text.chars().map(|c| if is_newline(c) { c } else { ' ' }).collect()
}

/// Returns the names in `code` that an argument list follows, or may follow.
pub(crate) fn find_calls<'a>(code: &[Token<'a>]) -> impl Iterator<Item = Token<'a>> {
    let is_opener = |next: Token| next.is("(") || next.kind == Kind::Conditional;
    let is_name = |token: Token| matches!(token.kind, Kind::Word | Kind::Quoted);
    code.windows(2).filter(move |pair| is_name(pair[0]) && is_opener(pair[1])).map(|pair| pair[0])
}

/// A kind of token that a dialect adds to `'strings'`, `"names"`, numbers and `/* comments */`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LexicalRule {
    /// `--` starts a comment that a line feed or a carriage return ends.
    DashComment,
    /// `--` starts a comment that only a line feed ends.
    DashCommentToLineFeed,
    /// `#`, or `--` before whitespace, starts a comment that only a line feed ends.
    HashOrSpacedDashComment,
    /// `/* … */` comments nest.
    NestedComment,
    /// The server may run the text of `/*! … */`, `/*M! … */`, `/*T! … */` and `/*+ … */`.
    ExecutableComment,
    /// A name in backticks.
    BacktickName,
    /// A name in square brackets.
    BracketName,
    /// Inside this quote, a backslash escapes the next character.
    BackslashEscapes(u8),
    /// `E'…'`, `U&'…'` and `U&"…"`.
    PrefixedQuotes,
    /// `$$ … $$`.
    DollarString,
    /// `$$ … $$` and `$tag$ … $tag$`. No name starts with `$`.
    TaggedDollarString,
    /// `?` is a parameter.
    QuestionMarkParameter,
    /// `$1` is a parameter.
    DollarParameter,
    /// `?`, `?1`, `$name`, `@name`, `:name` and `#name` are parameters.
    NamedParameter,
    /// `\N` is `NULL`, and a keyword may follow it with no space.
    BackslashNull,
    /// A byte order mark is whitespace.
    ByteOrderMarkSpace,
    /// A number includes the letters that follow it.
    AlphanumericNumber,
    /// A number with an empty exponent, such as `1.e`, makes a query invalid.
    EmptyExponent,
}

impl LexicalRule {
    /// Returns the kind and the length of the token that starts `sql`, if this rule matches it.
    fn scan_token(self, sql: &str) -> Option<(Kind, usize)> {
        use LexicalRule::*;
        Some(match (self, sql.as_bytes()) {
            (DashComment, [b'-', b'-', ..]) => (Kind::Comment, skip_until(sql, 2, is_newline)),
            (DashCommentToLineFeed, [b'-', b'-', ..])
            | (HashOrSpacedDashComment, [b'#', ..] | [b'-', b'-'])
            | (HashOrSpacedDashComment, [b'-', b'-', ..=b' ' | 0x7F, ..]) => {
                (Kind::Comment, skip_until(sql, 1, |c| c == '\n'))
            }
            (NestedComment, [b'/', b'*', ..]) => (Kind::Comment, skip_nested_comment(sql)),
            (
                ExecutableComment,
                [b'/', b'*', b'!' | b'+', ..] | [b'/', b'*', b'M' | b'T', b'!', ..],
            ) => (Kind::Conditional, skip_past(sql, 2, "*/")),
            (BacktickName, [b'`', ..]) => (Kind::Quoted, skip_quoted(sql, 0, false)),
            (BracketName, [b'[', ..]) => (Kind::Quoted, skip_past(sql, 1, "]")),
            (BackslashEscapes(quote), [first @ (b'\'' | b'"' | b'`'), ..]) if quote == *first => {
                (Kind::Quoted, skip_quoted(sql, 0, true))
            }
            (PrefixedQuotes, [b'e' | b'E', b'\'', ..]) => (Kind::Quoted, skip_escaped(sql)),
            (PrefixedQuotes, [b'u' | b'U', b'&', b'\'' | b'"', ..]) => {
                (Kind::Quoted, skip_quoted(sql, 2, false))
            }
            (DollarString, [b'$', b'$', ..]) => (Kind::Quoted, skip_past(sql, 2, "$$")),
            (TaggedDollarString, [b'$', b'0'..=b'9', ..]) => return None,
            (TaggedDollarString, [b'$', ..]) => match find_dollar_tag(sql) {
                Some(tag) => (Kind::Quoted, skip_past(sql, tag.len(), tag)),
                None => (Kind::Symbol, 1),
            },
            (QuestionMarkParameter, [b'?', ..]) => (Kind::Parameter, 1),
            (DollarParameter, [b'$', b'0'..=b'9', ..]) | (NamedParameter, [b'?', ..]) => {
                (Kind::Parameter, skip_until(sql, 1, |c| !c.is_ascii_digit()))
            }
            (NamedParameter, [b'$' | b'@' | b':' | b'#', ..]) => {
                // A parameter may end in a Tcl subscript, in which quotes are ordinary characters.
                let len = skip_word(sql, 1);
                let has_subscript = sql[len..].starts_with('(');
                let subscript_end = || skip_until(sql, len, |c| c == ')' || is_space(c));
                (Kind::Parameter, if has_subscript { subscript_end() } else { len })
            }
            (BackslashNull, [b'\\', b'N', ..]) => (Kind::Word, 2),
            (ByteOrderMarkSpace, [0xEF, 0xBB, 0xBF, ..]) => (Kind::Space, 3),
            (AlphanumericNumber, [b'0'..=b'9', ..]) => (Kind::Word, skip_word(sql, 0)),
            (EmptyExponent, [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..]) => {
                let (number, rest) = sql.split_at(skip_number(sql));
                let is_decimal = number.contains('.') && !number.contains(['e', 'E']);
                let lacks_exponent = is_decimal && rest.starts_with(['e', 'E']);
                lacks_exponent.then_some((Kind::Malformed, number.len() + 1))?
            }
            _ => return None,
        })
    }
}

fn scan_standard_token(sql: &str, first: char) -> (Kind, usize) {
    match first {
        '/' if sql.starts_with("/*") => (Kind::Comment, skip_past(sql, 2, "*/")),
        '\'' | '"' => (Kind::Quoted, skip_quoted(sql, 0, false)),
        '0'..='9' => (Kind::Word, skip_number(sql)),
        _ if is_space(first) => (Kind::Space, skip_until(sql, 0, |c| !is_space(c))),
        _ if is_word_char(first) => (Kind::Word, skip_word(sql, 0)),
        _ => (Kind::Symbol, 1),
    }
}

fn skip_word(sql: &str, start: usize) -> usize {
    skip_until(sql, start, |c| !is_word_char(c))
}

/// Returns the end offset of a number by the engines' rule: `1e0into` is a number and a keyword.
fn skip_number(sql: &str) -> usize {
    let skip_digits = |start| skip_until(sql, start, |c| !c.is_ascii_digit());
    let mut len = skip_digits(0);
    if sql[len..].starts_with('.') {
        len = skip_digits(len + 1);
    }
    match sql.as_bytes()[len..] {
        [b'e' | b'E', b'0'..=b'9', ..] => skip_digits(len + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => skip_digits(len + 2),
        _ => len,
    }
}

/// Returns the end offset of the string that opens at `start`. A doubled quote is an escape.
fn skip_quoted(sql: &str, start: usize, backslash_escapes: bool) -> usize {
    let (bytes, mut index) = (sql.as_bytes(), start + 1);
    let quote = bytes[start];
    while let Some(&byte) = bytes.get(index) {
        if byte == quote && bytes.get(index + 1) != Some(&quote) {
            return index + 1;
        }
        index += if byte == quote || backslash_escapes && byte == b'\\' { 2 } else { 1 };
    }
    sql.len()
}

/// Returns the end offset of `E'…'`, including continuation strings, which inherit its escapes.
fn skip_escaped(sql: &str) -> usize {
    let mut end = skip_quoted(sql, 1, true);
    loop {
        let mut next = skip_until(sql, end, |c| !is_space(c));
        while sql[next..].starts_with("--") {
            next = skip_until(sql, skip_until(sql, next, is_newline), |c| !is_space(c));
        }
        if !(sql[next..].starts_with('\'') && sql[end..next].contains(is_newline)) {
            return end;
        }
        end = skip_quoted(sql, next, true);
    }
}

fn skip_nested_comment(sql: &str) -> usize {
    let (mut depth, mut index) = (1, 2);
    while depth > 0 {
        match sql.as_bytes()[index..] {
            [] => break,
            [b'/', b'*', ..] => (depth, index) = (depth + 1, index + 2),
            [b'*', b'/', ..] => (depth, index) = (depth - 1, index + 2),
            _ => index += 1,
        }
    }
    index
}

/// Returns the `$$` or `$tag$` at the start of `sql`.
fn find_dollar_tag(sql: &str) -> Option<&str> {
    let rest = sql.strip_prefix('$')?;
    let len = skip_until(rest, 0, |c| c == '$' || !is_word_char(c));
    rest[len..].starts_with('$').then(|| &sql[..len + 2])
}

fn skip_until(sql: &str, start: usize, is_end: impl Fn(char) -> bool) -> usize {
    sql[start..].find(is_end).map_or(sql.len(), |index| start + index)
}

fn skip_past(sql: &str, start: usize, end: &str) -> usize {
    sql[start..].find(end).map_or(sql.len(), |index| start + index + end.len())
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

fn is_newline(c: char) -> bool {
    c == '\n' || c == '\r'
}
