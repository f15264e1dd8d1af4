//! Scores one trial of a case.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Number, Value};
use tercet::truncate_text;

use super::Case;

/// Arguments are truncated to this length in an explanation.
const MAX_ARGUMENT_BYTES: usize = 300;

/// How a trial ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The call is correct, or there was no call and none was expected.
    Passed,
    /// Another tool was called, or was ranked first.
    WrongTool,
    /// A correct tool was called without the expected arguments.
    WrongArguments,
    /// No tool was called, or the search found none.
    MissingCall,
    /// A tool was called although none was expected.
    NeedlessCall,
    /// The model was still searching after the maximum number of replies.
    TurnLimit,
    /// A request failed or its reply was truncated, so there is no choice to score.
    RequestFailed,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Passed => "passed",
            Self::WrongTool => "wrong tool",
            Self::WrongArguments => "wrong arguments",
            Self::MissingCall => "missing call",
            Self::NeedlessCall => "needless call",
            Self::TurnLimit => "turn limit",
            Self::RequestFailed => "request failed",
        })
    }
}

/// One attempt at one case.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Trial {
    /// The case's prompt.
    pub prompt: String,
    /// The first tool that the model called apart from the search, or the search's first result.
    pub called: Option<String>,
    /// Whether `outcome` is [`Outcome::Passed`].
    pub passed: bool,
    /// How the trial ended.
    pub outcome: Outcome,
    /// The listed names of the correct tools.
    pub expect: Vec<String>,
    /// The arguments that the case requires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_arguments: Option<Map<String, Value>>,
    /// The call's arguments, if they are valid JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Value>,
    /// The start of the model's last reply, if it called no tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// The cause of [`Outcome::RequestFailed`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// In a ranking, the position of the first correct tool, from 1 to 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
    /// The arguments of each of the model's searches.
    pub searches: Vec<Value>,
    /// The input tokens of all requests, as the API counts them.
    pub input_tokens: u64,
    /// The output tokens of all requests, as the API counts them.
    pub output_tokens: u64,
    /// The case's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The case's line in its file.
    pub line: usize,
    /// The number of this trial among those of its case, from 1.
    pub repeat: usize,
}

impl Trial {
    /// Creates the trial number `repeat` of `case`, whose outcome is then recorded.
    pub(super) fn new(case: &Case, repeat: usize) -> Self {
        Self {
            prompt: case.prompt.clone(),
            called: None,
            passed: false,
            outcome: Outcome::TurnLimit,
            expect: case.expect.clone(),
            expected_arguments: case.arguments.clone(),
            arguments: None,
            answer: None,
            error: None,
            rank: None,
            searches: Vec::new(),
            input_tokens: 0,
            output_tokens: 0,
            id: case.id.clone(),
            line: case.line,
            repeat,
        }
    }

    /// Scores the choice of the tool `called`, or of no tool.
    pub(super) fn record_choice(&mut self, called: Option<String>, arguments: Option<Value>) {
        let has_arguments =
            |expected| arguments.as_ref().is_some_and(|all| has_members(all, expected));
        self.outcome = match &called {
            None if self.expect.is_empty() => Outcome::Passed,
            None => Outcome::MissingCall,
            Some(_) if self.expect.is_empty() => Outcome::NeedlessCall,
            Some(name) if !self.expect.contains(name) => Outcome::WrongTool,
            Some(_) if self.expected_arguments.as_ref().is_none_or(has_arguments) => {
                Outcome::Passed
            }
            Some(_) => Outcome::WrongArguments,
        };
        self.passed = self.outcome == Outcome::Passed;
        (self.called, self.arguments) = (called, arguments);
    }

    pub(super) fn record_failure(&mut self, cause: String) {
        (self.outcome, self.error) = (Outcome::RequestFailed, Some(cause));
    }

    /// Whether the trial counts towards the accuracy.
    pub fn is_scored(&self) -> bool {
        self.outcome != Outcome::RequestFailed
    }

    /// Returns what was expected and what happened, as untrusted text.
    pub fn format_explanation(&self) -> String {
        let expected =
            if self.expect.is_empty() { "no tool".into() } else { self.expect.join(" or ") };
        let called = self.called.as_deref().unwrap_or("no tool");
        let format_json =
            |json: Value| truncate_text(&json.to_string(), MAX_ARGUMENT_BYTES).into_owned();
        match (self.outcome, self.rank) {
            (Outcome::RequestFailed, _) => self.error.clone().unwrap_or_default(),
            (Outcome::TurnLimit, _) => format!("expected {expected}, got only searches"),
            (Outcome::WrongArguments, _) => format!(
                "expected {called} with {}, got {}",
                format_json(self.expected_arguments.clone().into()),
                self.arguments.clone().map_or("invalid JSON".into(), format_json),
            ),
            (_, Some(rank @ 2..)) => format!("expected {expected} (rank {rank}), got {called}"),
            _ => format!("expected {expected}, got {called}"),
        }
    }
}

/// Whether `actual` is an object that has a matching value for each member of `expected`.
fn has_members(actual: &Value, expected: &Map<String, Value>) -> bool {
    let has_member =
        |(key, value)| actual.get(key).is_some_and(|other| matches_value(other, value));
    actual.is_object() && expected.iter().all(has_member)
}

/// Whether `actual` equals `expected`, except that its objects can have additional members.
fn matches_value(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (_, Value::Object(members)) => has_members(actual, members),
        (Value::Array(items), Value::Array(expected_items)) => {
            items.len() == expected_items.len()
                && items.iter().zip(expected_items).all(|(item, other)| matches_value(item, other))
        }
        (Value::Number(first), Value::Number(second)) => is_same_number(first, second),
        _ => actual == expected,
    }
}

/// Compares two integers exactly, and other numbers as floating-point values, so 5 equals 5.0.
fn is_same_number(first: &Number, second: &Number) -> bool {
    match first.as_i128().zip(second.as_i128()) {
        Some((first, second)) => first == second,
        None => first.as_f64() == second.as_f64(),
    }
}
