//! Every command, on small, middling and large values, by the server's CPU time.
//!
//! Only the command itself is timed. What it has changed is put back between runs, off the clock.

mod cases;
mod subjects;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bench::load::{Driver, Tape};
use bench::{Bench, CPU, Cell, Dataset, Dice, MB, Outcome, Pace, Peers, Running, Traffic, Variant};
use cases::{Case, Effect};
use subjects::{LIBRARY, SCRIPT, SUBJECTS, Subject};

const CONNECTIONS: usize = 16;
/// Each takes the place of `{value}`.
const BINARY_HOLES: [&str; 3] = ["{dump}", "{libraries}", "{library}"];
const MOST_RECORDED: usize = 20_000;

fn main() -> Result<()> {
    Bench::main("commands", Pace { seconds: 0.03, rounds: 3 }, |bench| {
        let (mut dice, mut outcomes) = (Dice::new(bench), Vec::new());
        for subject in SUBJECTS {
            for data in subject.datasets(bench, &mut dice) {
                outcomes.extend(time_cases(bench, subject, &data)?);
            }
        }
        bench.summarize(&outcomes)
    })
}

fn time_cases(bench: &Bench, subject: &Subject, data: &Dataset) -> Result<Vec<(Cell, Outcome)>> {
    let name = |case: &Case| format!("{}/{}/{}", subject.name, data.elements, case.name);
    let cases: Vec<_> = cases::of(subject.name).filter(|case| bench.selects(&name(case))).collect();
    if cases.is_empty() {
        return Ok(Vec::new());
    }
    let contenders = bench.contenders(&[Variant::ONE_SHARD], Peers::RedisAndValkey);
    let servers: Vec<_> = contenders.iter().map(|it| bench.start(it, &data.setup)).collect::<Result<_>>()?;
    servers.iter().try_for_each(|running| subject.restore(data, running))?;
    let time = |case: Case| {
        let template = fill_in(case.template, data);
        let cell = Cell { connections: CONNECTIONS, ..Cell::new(name(&case), Traffic::of("")) };
        let trial = Trial { subject, data, case, cell: &cell, length: bench.run_length() };
        let tapes: Vec<_> = servers.iter().map(|running| trial.record(&template, running)).collect::<Result<_>>()?;
        let mut players: Vec<Option<Player>> = servers.iter().map(|_| None).collect();
        let outcome = bench.compare(&cell.name, &contenders, |index| {
            let player = match &mut players[index] {
                Some(player) => player,
                empty => empty.insert(trial.warm_up(&servers[index], &tapes[index])?),
            };
            let spent = trial.play(&servers[index], player)?;
            Ok(vec![(CPU, spent.as_nanos() as f64 / player.operations as f64)])
        })?;
        if trial.case.effect == Effect::Changes {
            servers.iter().try_for_each(|running| subject.restore(data, running))?;
        }
        Ok((cell, outcome))
    };
    cases.into_iter().map(time).collect()
}

/// Fills the holes that are the same in every operation.
fn fill_in(template: &str, data: &Dataset) -> String {
    let half = data.elements / 2;
    template
        .replace("{size}", &data.elements.to_string())
        .replace("{half}", &half.to_string())
        .replace("{half-lex}", &format!("[m:{half:08}"))
        .replace("{sha}", &sha1_smol::Sha1::from(SCRIPT).digest().to_string())
}

/// One case at one size.
struct Trial<'a> {
    subject: &'a Subject,
    data: &'a Dataset,
    case: Case,
    cell: &'a Cell,
    /// The CPU time that a run should take, if the data lasts that long.
    length: Duration,
}

struct Player<'a> {
    driver: Driver<'a>,
    /// In each run.
    operations: usize,
}

impl Trial<'_> {
    fn uses_up_data(&self) -> bool {
        matches!(self.case.effect, Effect::Adds | Effect::Takes | Effect::Consumes)
    }

    /// Goes round the keys, and through each key's elements in a scattered order that repeats none.
    fn record(&self, template: &str, running: &Running) -> Result<Tape> {
        const LARGE_PRIME: usize = 2_147_483_647;
        let Dataset { keys, elements, .. } = *self.data;
        let dump = |command| running.server.client().run(command).as_bytes().map(<[u8]>::to_vec).context(command);
        let (hole, value) = match template.split([' ', ';']).find(|word| BINARY_HOLES.contains(word)) {
            Some(hole @ "{dump}") => (hole, Some(dump("DUMP model")?)),
            Some(hole @ "{libraries}") => (hole, Some(dump("FUNCTION DUMP")?)),
            Some(hole) => (hole, Some(LIBRARY.into())),
            None => ("{value}", None),
        };
        let template = &template.replace(hole, "{value}");
        let value_size = value.as_ref().map_or(self.data.value_size, Vec::len);
        let fitting = if template.contains("{value}") { 32 * MB / value_size } else { usize::MAX };
        let count = match self.case.effect {
            Effect::Consumes if !template.contains("{key}") && !template.contains("{spare}") => 1,
            Effect::Consumes => keys,
            Effect::Adds | Effect::Takes => keys * (elements / 2),
            Effect::Reads | Effect::Changes => usize::MAX,
        };
        let first = if self.case.effect == Effect::Adds { elements } else { 0 };
        let operations = (0..count.min(fitting).clamp(1, MOST_RECORDED))
            .map(|index| (index % keys, first + (index / keys + index % keys) * LARGE_PRIME % elements));
        Ok(self.data.tape(template, value, operations))
    }

    /// Finds out how many operations fill a run.
    fn warm_up<'t>(&self, running: &Running, tape: &'t Tape) -> Result<Player<'t>> {
        let most = if self.uses_up_data() { tape.operations() } else { usize::MAX };
        let first = if self.case.effect == Effect::Consumes { most } else { 1 };
        let mut player = Player { driver: self.cell.connect(running, tape)?, operations: first };
        if !self.uses_up_data() {
            // What only the first call pays, such as building an index, must not shorten the runs.
            self.play(running, &mut player)?;
        }
        loop {
            let spent = self.play(running, &mut player)?.max(Duration::from_micros(1));
            let fitting = (player.operations as f64 * self.length.div_duration_f64(spent)) as usize;
            let is_settled = spent > self.length / 8 || player.operations == most;
            player.operations = fitting.clamp(1, most);
            if is_settled {
                return Ok(player);
            }
        }
    }

    /// The time includes what the server leaves to the background, such as freeing.
    fn play(&self, running: &Running, player: &mut Player) -> Result<Duration> {
        let before = running.cpu_time_at_rest()?;
        let misses = player.driver.play(player.operations, self.cell.depth);
        let spent = running.cpu_time_at_rest()? - before;
        if self.uses_up_data() {
            self.subject.restore(self.data, running)?;
        }
        ensure!(misses? == 0 || self.subject.name == "server", "some replies were null");
        Ok(spent)
    }
}
