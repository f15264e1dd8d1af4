//! The options of a connection URL.
//!
//! An engine takes the options that it applies. Each remaining one must be harmless according to
//! the engine's list of [`Rules`], because ignoring an option could weaken the requested security.

#[cfg(feature = "mysql")]
pub(crate) mod mysql;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "trino")]
pub(crate) mod trino;

use std::collections::BTreeMap;
use std::time::Duration;

use tercet::invisible_chars::escape_unicode;
use tercet::{did_you_mean, truncate_text};

use super::url::{UrlError, decode_text};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);

/// Parts of the names of options whose values are secret.
const SECRET_WORDS: [&str; 4] = ["password", "pwd", "accesstoken", "credential"];

/// How an option that no engine applies is treated.
pub(crate) enum Rule {
    /// It configures something that Tercet lacks, and no protection depends on it.
    Harmless,
    /// It is rejected, with this alternative.
    Unsupported(&'static str),
    /// It is harmless with one of the space-separated `values`, and is otherwise rejected.
    Only { values: &'static str, alternative: &'static str },
}

/// Each rule with the names of its options, separated by whitespace.
pub(crate) type Rules = [(Rule, &'static str)];

/// The rules for the options of connection pools, which are the same for each engine.
const POOL_RULES: &Rules = &[(
    Rule::Harmless,
    "max_connection_lifetime statement_cache_size statement_cache_capacity pool_min_conns
     pool_min_idle_conns pool_max_conn_lifetime pool_max_conn_lifetime_jitter
     pool_health_check_period prepared_statements reaping_frequency reconnect",
)];

/// One option, with the name that the user typed.
pub(crate) struct UrlOption {
    pub(crate) name: String,
    pub(crate) value: String,
    /// Whether `name` is an environment variable that supplies the option.
    is_variable: bool,
    /// Whether `name` may be part of an unescaped password.
    may_be_password: bool,
}

impl UrlOption {
    /// Converts the value with `parse`. The error says that it must be `expected`.
    pub(crate) fn parse_value<T>(
        &self,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, UrlError> {
        parse(&self.value).ok_or_else(|| UrlError(format!("{} must be {expected}", self.name)))
    }

    /// Parses a number of `unit`s, or a text such as `5s` or `1m30s`. As in libpq, 0 or a
    /// negative number means no limit.
    pub(crate) fn to_duration(&self, unit: Duration) -> Result<Option<Duration>, UrlError> {
        let unit_name = if unit == SECOND { "seconds" } else { "milliseconds" };
        let expected = format!("a number of {unit_name}, or a duration such as 30s");
        let duration = self.parse_value(&expected, |text| match text.parse::<i64>() {
            Ok(..0) => Some(Duration::ZERO),
            _ => parse_duration(text, unit),
        })?;
        Ok(Some(duration).filter(|duration| !duration.is_zero()))
    }

    fn build_error(&self, problem: &str) -> UrlError {
        let kind = if self.is_variable { "variable" } else { "option" };
        let name = truncate_text(&self.name, 80);
        UrlError(format!("the {kind} {} {problem}", escape_unicode(&name)))
    }
}

/// The options of a URL. Names are matched ignoring case, `-` and `_`.
pub(crate) struct Options {
    entries: BTreeMap<String, UrlOption>,
    /// The names that the engine has asked for, as suggestions for a misspelled one.
    requested_names: Vec<&'static str>,
}

impl Options {
    pub(super) fn parse(query: &str) -> Self {
        let (mut entries, mut may_be_password) = (BTreeMap::new(), query.contains('@'));
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            // In JDBC, `ssl` without a value is true.
            let (name, value) = pair.split_once('=').unwrap_or((pair, "true"));
            let (name, value) = (decode_text(name), decode_text(value));
            let key = normalize_name(&name);
            let option = UrlOption { name, value, is_variable: false, may_be_password };
            // A name such as `allowNativePasswords` is a flag.
            may_be_password |=
                SECRET_WORDS.iter().any(|word| key.contains(word)) && !key.ends_with("passwords");
            entries.insert(key, option);
        }
        Self { entries, requested_names: Vec::new() }
    }

    /// Gives the option `name` the value of the environment `variable`, unless the URL has one.
    pub(crate) fn add_variable(&mut self, name: &str, variable: &str) {
        let key = normalize_name(name);
        if self.entries.get(&key).is_none_or(|option| option.value.is_empty())
            && let Some(value) = read_variable(variable)
        {
            let option = UrlOption {
                name: variable.into(),
                value,
                is_variable: true,
                may_be_password: false,
            };
            self.entries.insert(key, option);
        }
    }

    /// Removes the options with these `names`, and returns the first nonempty one. An option of the
    /// URL takes precedence over a variable.
    pub(crate) fn take_option(&mut self, names: &[&'static str]) -> Option<UrlOption> {
        self.requested_names.extend(names);
        let options = names.iter().filter_map(|name| self.entries.remove(&normalize_name(name)));
        options.filter(|option| !option.value.is_empty()).min_by_key(|option| option.is_variable)
    }

    /// Like [`take_option`](Self::take_option), and returns only the value.
    pub(crate) fn take(&mut self, names: &[&'static str]) -> Option<String> {
        self.take_option(names).map(|option| option.value)
    }

    /// Removes an option, and converts its value with `parse`.
    pub(crate) fn take_parsed<T>(
        &mut self,
        names: &[&'static str],
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, UrlError> {
        self.take_option(names).map(|option| option.parse_value(expected, parse)).transpose()
    }

    /// Removes and parses a boolean option.
    pub(crate) fn take_flag(&mut self, names: &[&'static str]) -> Result<Option<bool>, UrlError> {
        self.take_parsed(names, "true or false", parse_flag)
    }

    /// Removes and parses an integer option. 0 selects the default, and returns `None`.
    pub(crate) fn take_number(&mut self, names: &[&'static str]) -> Result<Option<u32>, UrlError> {
        let number = self.take_parsed(names, "a whole number", |value| value.parse().ok())?;
        Ok(number.filter(|&number| number > 0))
    }

    /// Removes each of the timeouts `names`, and returns the shortest. A number counts `unit`s.
    pub(crate) fn take_duration(
        &mut self,
        names: &[&'static str],
        unit: Duration,
    ) -> Result<Option<Duration>, UrlError> {
        let options = names.iter().filter_map(|name| self.take_option(&[name]));
        let durations: Result<Vec<_>, _> = options.map(|option| option.to_duration(unit)).collect();
        Ok(durations?.into_iter().flatten().min())
    }

    /// Removes the charset option `name`, and checks that its value is UTF-8.
    pub(crate) fn take_encoding(&mut self, name: &'static str) -> Result<(), UrlError> {
        let Some(option) = self.take_option(&[name]) else { return Ok(()) };
        // Go's MySQL driver takes a list, and uses the first that the server has.
        match &*normalize_name(option.value.split(',').next().unwrap_or_default()) {
            "utf8" | "utf8mb3" | "utf8mb4" | "unicode" | "auto" => Ok(()),
            _ => Err(option.build_error(
                "is supported only as UTF-8. Remove it: the server converts stored text to UTF-8 \
                 by itself",
            )),
        }
    }

    /// Fails unless `rules` make each remaining option harmless.
    pub(crate) fn check_remaining(self, rules: &'static Rules) -> Result<(), UrlError> {
        let groups = rules.iter().chain(POOL_RULES);
        let listed = Vec::from_iter(
            groups.flat_map(|(rule, names)| names.split_whitespace().map(move |name| (name, rule))),
        );
        for (key, option) in &self.entries {
            let is_allowed = |values: &str| {
                values.split(' ').any(|value| value.eq_ignore_ascii_case(&option.value))
            };
            let rule = listed.iter().find(|(name, _)| normalize_name(name) == *key);
            let problem = match rule.map(|(_, rule)| rule) {
                Some(Rule::Harmless) => continue,
                Some(Rule::Only { values, .. }) if is_allowed(values) => continue,
                Some(_) if option.value.is_empty() => continue,
                Some(Rule::Only { values, alternative }) => {
                    format!("is supported only as {}. {alternative}", values.replace(' ', " or "))
                }
                Some(Rule::Unsupported(alternative)) => format!("is not supported. {alternative}"),
                None if option.may_be_password => {
                    return Err(UrlError::new(
                        "an option is unknown, and is not named because it may be part of the \
                         password. In a password, write ? as %3F and & as %26",
                    ));
                }
                // An ignored option is never suggested, since it would appear to take effect.
                None => format!(
                    "is not supported. It is not a known option, so correct or remove it.{}",
                    did_you_mean(&option.name, &self.requested_names)
                ),
            };
            return Err(option.build_error(&problem));
        }
        Ok(())
    }
}

/// Returns the value of the environment variable `name`, unless it is empty.
pub(crate) fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn parse_flag(value: &str) -> Option<bool> {
    match &*value.to_ascii_lowercase() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Parses the durations of PostgreSQL and of Go, or a number of `default_unit`s.
fn parse_duration(text: &str, default_unit: Duration) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut seconds) = (text, 0.0);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit = match unit.trim() {
            "" if number == text => default_unit,
            "ms" => MILLISECOND,
            "s" => SECOND,
            "m" | "min" => Duration::from_mins(1),
            "h" => Duration::from_hours(1),
            "d" => Duration::from_hours(24),
            _ => return None,
        };
        seconds += number.parse::<f64>().ok()? * unit.as_secs_f64();
        rest = tail;
    }
    Duration::try_from_secs_f64(seconds).ok()
}

fn normalize_name(name: &str) -> String {
    name.replace(['-', '_'], "").to_ascii_lowercase()
}
