//! Reads `cases.txt`.

const TEXT: &str = include_str!("cases.txt");

/// How often a template can run before the data must be put back.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    Changes,
    Adds,
    Takes,
    Consumes,
}

pub struct Case {
    pub name: &'static str,
    pub effect: Effect,
    pub template: &'static str,
}

fn first_word(line: &str) -> (&str, &str) {
    line.split_once(' ').map_or((line, ""), |(word, rest)| (word, rest.trim_start()))
}

/// The cases under the heading `[subject]`.
pub fn of(subject: &str) -> impl Iterator<Item = Case> {
    let heading = format!("[{subject}]");
    let section = TEXT.lines().skip_while(move |line| *line != heading).skip(1).take_while(|line| !line.is_empty());
    section.map(|line| {
        let (name, rest) = first_word(line);
        let (effect, template) = first_word(rest);
        let effect = match effect {
            "reads" => Effect::Reads,
            "changes" => Effect::Changes,
            "adds" => Effect::Adds,
            "takes" => Effect::Takes,
            "consumes" => Effect::Consumes,
            _ => panic!("{name} has no known effect"),
        };
        Case { name, effect, template }
    })
}
