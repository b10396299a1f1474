//! The verdict on many cells: the worst first, then the mean.

use anyhow::Result;

use crate::{Bench, CPU, Cell, Outcome, Peers};

impl Bench {
    pub fn summarize(&self, outcomes: &[(Cell, Outcome)]) -> Result<()> {
        let (mut lines, mut pipelined) = (Vec::new(), Vec::new());
        for (cell, outcome) in outcomes {
            let Some(&metric) = outcome.metrics().first() else { continue };
            for ours in outcome.our_contenders() {
                let lead = |metric, peers| outcome.lead(ours.variant, metric, peers);
                let Some(over_all) = lead(metric, Peers::All) else { continue };
                let leads = [Some(over_all), lead(metric, Peers::RedisAndValkey), lead(CPU, Peers::All)];
                let columns = leads.map(|lead| lead.map_or(format!("{:>14}", "-"), |lead| format!("{lead:>13.2}x")));
                let what = format!("{:44}{:20}{:11}", cell.name, ours.label(), metric.name);
                lines.push((over_all, what + &columns.concat()));
                pipelined.extend(leads[1].filter(|_| cell.rate.is_none() && cell.depth > 1));
            }
        }
        if lines.is_empty() {
            return Ok(());
        }
        lines.sort_by(|left, right| left.0.total_cmp(&right.0));
        println!("\n{:75}{:>14}{:>14}{:>14}", "Worst first", "best peer", "Redis, Valkey", "CPU, best");
        lines.iter().for_each(|(_, line)| println!("{line}"));
        println!();
        self.figure("Cells behind the best peer", lines.iter().filter(|(lead, _)| *lead < 1.0).count() as f64)?;
        if !pipelined.is_empty() {
            let mean = (pipelined.iter().map(|lead| lead.ln()).sum::<f64>() / pipelined.len() as f64).exp();
            self.figure("Geometric mean of the pipelined cells, over the better of Redis and Valkey", mean)?;
        }
        Ok(())
    }
}
