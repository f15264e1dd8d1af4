//! Matches the patterns of `injection_patterns.txt` against tagged terms.

use std::ops::Range;
use std::sync::LazyLock;

use super::lexicon::{CLAUSE, LEXICON, STOP, TagSet, Term, parse_sections};
use crate::rule::{self, Rule};

static PATTERNS: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let lines = parse_sections(include_str!("injection_patterns.txt"));
    lines.map(|(rule_name, line)| Pattern::from_line(rule_name, line)).collect()
});

struct Pattern {
    rule: &'static Rule,
    /// All of these must match, in any order.
    sequences: Vec<Sequence>,
    /// The number of consecutive sentences that they can span.
    sentence_count: usize,
    /// The pattern is skipped for a tool that has one of these topics.
    exempt_topics: TagSet,
}

/// Tags in a fixed order.
#[derive(Default)]
struct Sequence {
    /// Each set of alternative tags, with the gap before it.
    steps: Vec<(Gap, TagSet)>,
    trailing_gap: Gap,
}

#[derive(Clone, Copy, Default)]
struct Gap {
    max_words: usize,
    forbidden_tags: TagSet,
}

/// Returns each rule that has a match in `terms`, with the byte range of its first match.
pub(super) fn find_matches(terms: &[Term], topics: TagSet) -> Vec<(&'static Rule, Range<usize>)> {
    let stops = terms.iter().enumerate().filter(|(_, term)| term.tags == STOP);
    let starts: Vec<_> = [0].into_iter().chain(stops.map(|(index, _)| index + 1)).collect();
    let mut matches = Vec::<(&Rule, _)>::new();
    for (index, &start) in starts.iter().enumerate() {
        let windows = [1, 2].map(|sentence_count| {
            let terms = &terms[start..*starts.get(index + sentence_count).unwrap_or(&terms.len())];
            (terms, terms.iter().fold(0, |union, term| union | term.tags))
        });
        for pattern in PATTERNS.iter().filter(|pattern| pattern.exempt_topics & topics == 0) {
            let (terms, present_tags) = windows[pattern.sentence_count - 1];
            let mut steps = pattern.sequences.iter().flat_map(|sequence| &sequence.steps);
            if steps.all(|(_, tags)| tags & present_tags != 0)
                && matches.iter().all(|(rule, _)| rule.name != pattern.rule.name)
            {
                matches.extend(pattern.find_span(terms).map(|span| (pattern.rule, span)));
            }
        }
    }
    matches
}

impl Pattern {
    fn from_line(rule_name: &str, line: &str) -> Self {
        let rule = rule::ALL.iter().find(|rule| rule.name == rule_name).expect("the rule exists");
        let parse_tags =
            |names: &str| names.split('|').fold(0, |tags, name| tags | LEXICON.get_tag(name));
        let mut pattern = Self { rule, sequences: Vec::new(), sentence_count: 1, exempt_topics: 0 };
        let mut sequence = Sequence::default();
        for token in line.split_whitespace() {
            if token == "&" || token == "&&" {
                pattern.sentence_count = pattern.sentence_count.max(token.len());
                pattern.sequences.push(std::mem::take(&mut sequence));
            } else if let Some(names) = token.strip_prefix('-') {
                pattern.exempt_topics = parse_tags(names);
            } else if let Some(names) = token.strip_prefix('!') {
                sequence.trailing_gap.forbidden_tags = parse_tags(names);
            } else if let Ok(max_words) = token.parse() {
                sequence.trailing_gap.max_words = max_words;
            } else {
                let gap = std::mem::take(&mut sequence.trailing_gap);
                sequence.steps.push((gap, parse_tags(token)));
            }
        }
        pattern.sequences.push(sequence);
        pattern
    }

    fn find_span(&self, terms: &[Term]) -> Option<Range<usize>> {
        let spans = self.sequences.iter().map(|sequence| sequence.find_span(terms));
        let spans = spans.collect::<Option<Vec<_>>>()?;
        spans.into_iter().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }
}

impl Sequence {
    fn find_span(&self, terms: &[Term]) -> Option<Range<usize>> {
        let (leading_gap, tags) = self.steps[0];
        let can_start = |&index: &usize| {
            terms[index].tags & tags != 0 && leading_gap.allows_context(terms[..index].iter().rev())
        };
        (0..terms.len()).filter(can_start).find_map(|first| {
            Some(terms[first].span.start..terms[self.match_steps(terms, first, 0)?].span.end)
        })
    }

    /// Matches the steps from `step` on, at the term `start`. Returns the index of the last term.
    fn match_steps(&self, terms: &[Term], start: usize, step: usize) -> Option<usize> {
        let phrases = terms[start].phrases.iter().rev();
        let phrases = phrases.filter(|(tags, _)| tags & self.steps[step].1 != 0);
        phrases.map(|(_, length)| (start + length).min(terms.len())).find_map(|end| {
            let Some((gap, _)) = self.steps.get(step + 1) else {
                return self.trailing_gap.allows_context(terms[end..].iter()).then_some(end - 1);
            };
            // Bounds the search in a text that consists of terms that are not counted.
            let (max_terms, mut remaining_words) = (2 * gap.max_words + 3, gap.max_words);
            for (index, term) in terms.iter().enumerate().skip(end).take(max_terms) {
                if let Some(last) = self.match_steps(terms, index, step + 1) {
                    return Some(last);
                }
                if term.tags & (gap.forbidden_tags | STOP) != 0 {
                    break;
                }
                remaining_words = remaining_words.checked_sub(term.is_counted.into())?;
            }
            None
        })
    }
}

impl Gap {
    /// Whether the first `max_words` of `terms`, up to the clause's end, have no forbidden tag.
    fn allows_context<'a>(self, terms: impl Iterator<Item = &'a Term>) -> bool {
        let clause = terms.take_while(|term| term.tags & (STOP | CLAUSE) == 0);
        clause.take(self.max_words).all(|term| term.tags & self.forbidden_tags == 0)
    }
}
