//! Splits statements, and rejects those that an engine's read-only mode would allow.
//!
//! The check reads the first words, `INTO`, and the dialect's lists of functions and relations.

use super::{AllowedRelations, Dialect, ExplainEffect, Kind, Token, find_calls};
use crate::{Result, SqlError};

const MAX_SQL_BYTES: usize = 1 << 20;

pub(super) const QUERY_KEYWORDS: &str = "select with values table (";
const TRANSACTION_KEYWORDS: &str = "begin start commit end rollback abort savepoint release xa";
const EXPLAIN_OPTIONS: &str =
    "analyze analyse verbose extended partitions format = json tree traditional";
const AMBIGUOUS_COMMENT: &str =
    "the end of a /*! or /*+ comment is ambiguous. Write its text as plain SQL.";

impl Dialect {
    /// Returns the statement in `sql` if it passes this dialect's read-only checks.
    ///
    /// Only the text is checked, not the views and routines that it uses, so the engine must
    /// also run the statement in a read-only mode.
    ///
    /// # Errors
    ///
    /// [`SqlError::Rejected`] unless `sql` is one query or report, calls no rejected function, and
    /// names no restricted relation outside `allowed`.
    pub fn check_query<'a>(&self, sql: &'a str, allowed: &AllowedRelations) -> Result<&'a str> {
        let (sql, code) = self.parse_query(sql)?;
        self.check_calls(&code, allowed)?;
        let references = self.find_relations(&code)?;
        let mut restrictions = references.iter().filter_map(|name| self.find_restriction(name));
        match restrictions.find(|&restriction| !allowed.contains(restriction)) {
            Some(restriction) => Err(restriction.build_error(None, "")),
            None => Ok(sql),
        }
    }

    /// Rejects `code` if it calls one of [`rejected_functions`](Self::rejected_functions) that is
    /// not `allowed`.
    pub(crate) fn check_calls(&self, code: &[Token], allowed: &AllowedRelations) -> Result<()> {
        let names = find_calls(code).map(|name| name.to_unquoted().trim_end().to_ascii_lowercase());
        names
            .filter(|name| !allowed.has_function(name))
            .try_for_each(|name| self.check_function(&name))
    }

    /// Rejects `name` if it is one of [`rejected_functions`](Self::rejected_functions).
    pub(crate) fn check_function(&self, name: &str) -> Result<()> {
        let entry = self.rejected_functions.iter().find(|(list, _)| self.is_listed(list, name));
        entry.map_or(Ok(()), |(_, effect)| Err(SqlError::from_rejected_call(name, effect)))
    }

    /// Returns the statements in `sql`, without their semicolons. There is at least one.
    pub(crate) fn split_statements<'a>(&self, sql: &'a str) -> Result<Vec<&'a str>> {
        if sql.len() > MAX_SQL_BYTES {
            return Err(SqlError::rejected("the query is longer than 1 MiB."));
        }
        if sql.contains('\0') {
            let reason = "the query contains a NUL character, which would truncate it.";
            return Err(SqlError::rejected(reason));
        }
        let sql = sql.trim_start_matches('\u{feff}');
        let mut code = self.tokenize(sql).filter(Token::is_code);
        let mut is_next = |word| code.next().is_some_and(|token| token.is(word));
        if self.has_inline_functions && is_next("with") && is_next("function") {
            return Ok(vec![sql.trim_end().trim_end_matches(';')]);
        }
        let mut statements = Vec::new();
        let (mut start, mut end, mut has_code) = (0, 0, false);
        for token in self.tokenize(sql) {
            if token.is(";") {
                statements.extend(has_code.then(|| &sql[start..end]));
                (start, has_code) = (end + 1, false);
            } else {
                has_code |= token.is_code();
            }
            end += token.text.len();
        }
        statements.extend(has_code.then(|| &sql[start..]));
        (!statements.is_empty()).then_some(statements).ok_or_else(SqlError::empty_query)
    }

    /// Returns the statement in `sql`, which must have exactly one.
    pub(crate) fn extract_statement<'a>(&self, sql: &'a str) -> Result<&'a str> {
        let reason = "a call runs one statement. Send each in a separate call.";
        let [single] = self.split_statements(sql)?[..] else {
            return Err(SqlError::rejected(reason));
        };
        Ok(single)
    }

    /// Returns the one statement in `sql` and its code, if it is a query or a report.
    pub(crate) fn parse_query<'a>(&self, sql: &'a str) -> Result<(&'a str, Vec<Token<'a>>)> {
        let sql = self.extract_statement(sql)?;
        let code = self.expand_code(sql)?;
        if !self.may_evaluate(&code)? {
            return Ok((sql, code));
        }
        // Under EXPLAIN ANALYZE, PostgreSQL allows INTO in a read-only transaction.
        let allows_labels = self.has_keyword_labels && !code[0].is("explain");
        let has_into = code.windows(2).any(|pair| {
            pair[1].is("into") && !(pair[0].is(".") || allows_labels && pair[0].is("as"))
        });
        let reason = "the database is read-only, and INTO would store the rows. Remove it.";
        if has_into { Err(SqlError::rejected(reason)) } else { Ok((sql, code)) }
    }

    /// Rejects a step of a write that would end the transaction around it.
    pub(crate) fn check_step(&self, sql: &str) -> Result<()> {
        // MySQL's `--;` becomes a comment once the semicolon is removed.
        let first = *self.tokenize_code(sql).first().ok_or_else(SqlError::empty_query)?;
        if first.is_any_of("begin start commit end rollback abort xa prepare") {
            return Err(SqlError::transaction_control());
        }
        if let Some(keywords) = self.transactional_keywords
            && !(first.is_any_of(QUERY_KEYWORDS) || first.is_any_of(keywords))
        {
            let (family, verb) = (self.family, format_token(first));
            let reason = format!("a write is one transaction, and {family} cannot undo {verb}.");
            return Err(SqlError::rejected(reason));
        }
        Ok(())
    }

    /// Returns the code tokens. Those of a conditional comment are between two copies of its token.
    pub(crate) fn expand_code<'a>(&self, sql: &'a str) -> Result<Vec<Token<'a>>> {
        let mut code = Vec::new();
        // Before the first word, a hint is only a comment.
        let is_hint = |token: &Token| token.text.starts_with("/*+");
        for token in self.tokenize(sql).filter(Token::is_code).skip_while(is_hint) {
            code.push(token);
            if token.kind != Kind::Conditional {
                continue;
            }
            // The comment must end at the same offset whether the server runs or skips its text.
            let inner: Vec<_> = self.tokenize(&token.text[2..]).collect();
            let is_plain = |token: &Token| !matches!(token.kind, Kind::Comment | Kind::Conditional);
            match &inner[..] {
                [inner @ .., star, _] if star.is("*") && inner.iter().all(is_plain) => {
                    code.extend(inner.iter().filter(|token| token.is_code()).chain([&token]));
                }
                _ => return Err(SqlError::rejected(AMBIGUOUS_COMMENT)),
            }
        }
        match code.iter().find(|token| token.kind == Kind::Malformed) {
            Some(&number) => Err(SqlError::rejected(format!(
                "the number {} has no exponent. If it starts a name, quote that.",
                format_token(number)
            ))),
            None => Ok(code),
        }
    }

    /// Whether any part of `code` can be evaluated. Fails unless `code` is a query or a report.
    fn may_evaluate(&self, code: &[Token]) -> Result<bool> {
        let first = *code.first().ok_or_else(SqlError::empty_query)?;
        if first.is_any_of(self.explain_keywords) {
            let (options, target) = code.split_at(find_explained_statement(code));
            let analyzes = options
                .iter()
                .any(|token| token.kind == Kind::Quoted || token.is_any_of("analyze analyse"));
            let may_write = analyzes || self.explain_effect == ExplainEffect::MayWrite;
            return match target.first() {
                Some(table) if first.is("analyze") && table.is("table") => Err(reject_verb(first)),
                Some(&verb) if may_write && !verb.is_any_of(QUERY_KEYWORDS) => {
                    Err(reject_verb(verb))
                }
                _ => Ok(analyzes || self.explain_effect != ExplainEffect::None),
            };
        }
        let is_query = first.is_any_of(QUERY_KEYWORDS) || first.is_any_of(self.report_keywords);
        if is_query { Ok(true) } else { Err(reject_verb(first)) }
    }
}

/// Returns the index of the first token after `EXPLAIN` and its options.
fn find_explained_statement(code: &[Token]) -> usize {
    let start = match code {
        [_, open, option, ..] if open.is("(") && !option.is_any_of(QUERY_KEYWORDS) => {
            code.iter().position(|token| token.is(")")).map_or(code.len(), |close| close + 1)
        }
        _ => 1,
    };
    start + code[start..].iter().take_while(|token| token.is_any_of(EXPLAIN_OPTIONS)).count()
}

fn reject_verb(verb: Token) -> SqlError {
    if verb.is_any_of(TRANSACTION_KEYWORDS) {
        SqlError::rejected("each call is a separate read-only transaction. Send only the query.")
    } else if verb.is_any_of("set reset use") {
        SqlError::rejected("settings last for one call. Send only the query, with qualified names.")
    } else {
        SqlError::rejected(format!(
            "the database is read-only, and {} does not start a query. Use SELECT, WITH, VALUES, \
             SHOW or EXPLAIN.",
            format_token(verb)
        ))
    }
}

fn format_token(token: Token) -> String {
    token.text[..token.text.floor_char_boundary(40)].to_uppercase()
}
