//! This server's slots, and the progress of moves.

use std::sync::Arc;

use services::cluster::{Cluster, Progress, View};

pub struct ClusterReport {
    pub view: Arc<View>,
    pub progress: Progress,
    pub slots: usize,
    pub slots_importing: usize,
    pub slots_exporting: usize,
}

impl ClusterReport {
    pub fn new(cluster: &Cluster) -> Self {
        let view = cluster.view();
        let [slots_importing, slots_exporting] =
            [view.import(), view.export()].map(|it| it.map_or(0, |it| it.slots.len()));
        let slots = view.slots().len();
        Self { progress: cluster.progress.lock().clone(), view, slots, slots_importing, slots_exporting }
    }

    /// For INFO and CLUSTER INFO.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let Progress { slots_to_move, slots_imported, slots_exported, moves_cancelled, stray_keys, error } =
            &self.progress;
        let figures = [
            ("cluster_my_cache", self.view.cache.0.into()),
            ("cluster_my_slots", self.slots as u64),
            ("cluster_slots_to_move", *slots_to_move as u64),
            ("cluster_slots_importing", self.slots_importing as u64),
            ("cluster_slots_exporting", self.slots_exporting as u64),
            ("cluster_slots_imported", *slots_imported),
            ("cluster_slots_exported", *slots_exported),
            ("cluster_moves_cancelled", *moves_cancelled),
            ("cluster_stray_keys", *stray_keys as u64),
        ];
        let error = error.as_ref().map(|text| ("cluster_last_error", text.replace(char::is_control, " ")));
        figures.into_iter().map(|(name, figure)| (name, figure.to_string())).chain(error)
    }
}
