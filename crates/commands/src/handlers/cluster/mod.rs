//! CLUSTER, and the commands by which a connection says how it is to be routed.

mod keys;
mod nodes;

use cluster::HashSlot;
use services::cluster::Cluster;
use services::spec::Categories;
use services::spec::Topic::Channel;

use super::prelude::*;
use super::pubsub::publish_here;

const CONNECTION: Option<Categories> = Some(Categories::CONNECTION);

declare! { Cluster:
    /// Lets a standby answer this connection's reads.
    "readonly" 1 [LOADING FAST] [] => Session(|cx, session, _| read_standbys(cx, session, true)), subject: CONNECTION;
    /// Has a standby redirect this connection's reads again.
    "readwrite" 1 [LOADING FAST] [] => Session(|cx, session, _| read_standbys(cx, session, false)), subject: CONNECTION;
    /// Does nothing, since slots move whole.
    "asking" 1 [FAST] [] => Data(agree), subject: CONNECTION;
    /// Describes the cluster.
    "cluster" -2 [] [] => Data(container);
    /// Returns the cluster's state, and the progress of moves.
    "cluster|info" 2 [LOADING] [] => Data(nodes::info);
    /// Returns each range of slots with its primary and standbys.
    "cluster|slots" 2 [LOADING] [] => Session(nodes::slots);
    /// Returns each cache with its slots and nodes.
    "cluster|shards" 2 [LOADING] [] => Session(nodes::shards);
    /// Returns a line for each node.
    "cluster|nodes" 2 [LOADING] [] => Session(nodes::nodes);
    /// Returns those lines for the standbys of a primary.
    "cluster|replicas" 3 [ADMIN LOADING] [] => Session(nodes::replicas);
    /// The older name of CLUSTER REPLICAS.
    "cluster|slaves" 3 [ADMIN LOADING] [] => Session(nodes::replicas);
    /// Returns this node's ID.
    "cluster|myid" 2 [LOADING] [] => Data(nodes::myid);
    /// Returns the ID of this node's cache.
    "cluster|myshardid" 2 [LOADING] [] => Data(nodes::myshardid);
    /// Returns 0, since nodes do not judge each other.
    "cluster|count-failure-reports" 3 [ADMIN LOADING] [] => Session(nodes::count_failure_reports);
    /// Returns no links, since there is no gossip.
    "cluster|links" 2 [LOADING] [] => Data(links);
    /// Returns the slot of a key.
    "cluster|keyslot" 3 [LOADING] [] => Data(keyslot);
    /// Counts the keys of a slot.
    "cluster|countkeysinslot" 3 [ALL_SHARDS] [] => Data(keys::count);
    /// Returns some keys of a slot. It searches all keys for them.
    "cluster|getkeysinslot" 4 [ALL_SHARDS] [] => Data(keys::list);
    /// Counts the keys of a range of slots, or of the fullest or emptiest.
    "cluster|slot-stats" -4 [LOADING ALL_SHARDS] [] => Data(keys::stats);
    /// Publishes on this node alone. Nodes pass on PUBLISH with it.
    "cluster|relay" 4 [ADMIN PAUSES PUBSUB NOSCRIPT LOADING] [] => Data(relay);
    /// Does nothing, since a node keeps no map of its own.
    "cluster|saveconfig" 2 [ADMIN] [] => Data(agree);
    /// Says how slots are assigned here.
    "cluster|addslots" -3 [ADMIN] [] => Data(explain_slots);
    /// Says how slots are assigned here.
    "cluster|addslotsrange" -4 [ADMIN] [] => Data(explain_slots);
    /// Says how slots are assigned here.
    "cluster|delslots" -3 [ADMIN] [] => Data(explain_slots);
    /// Says how slots are assigned here.
    "cluster|delslotsrange" -4 [ADMIN] [] => Data(explain_slots);
    /// Says how slots are assigned here.
    "cluster|flushslots" 2 [ADMIN] [] => Data(explain_slots);
    /// Says how slots are assigned here.
    "cluster|setslot" -4 [ADMIN] [] => Data(explain_slots);
    /// Says how slots are assigned here.
    "cluster|migration" -4 [ADMIN] [] => Data(explain_slots);
    /// Says how slots are assigned here.
    "cluster|bumpepoch" 2 [ADMIN] [] => Data(explain_slots);
    /// Says how slots are assigned here.
    "cluster|set-config-epoch" 3 [ADMIN] [] => Data(explain_slots);
    /// Says how nodes come and go here.
    "cluster|meet" -4 [ADMIN] [] => Data(explain_nodes);
    /// Says how nodes come and go here.
    "cluster|forget" 3 [ADMIN] [] => Data(explain_nodes);
    /// Says how nodes come and go here.
    "cluster|replicate" 3 [ADMIN] [] => Data(explain_nodes);
    /// Says how nodes come and go here.
    "cluster|reset" -2 [ADMIN NOSCRIPT] [] => Data(explain_nodes);
    /// Says how a standby takes over here.
    "cluster|failover" -2 [ADMIN] [] => Data(explain_failover);
    /// Lists the subcommands.
    "cluster|help" 2 [LOADING] [] => Data(help);
}

fn enabled<'a>(cx: &Context<'a>) -> Result<&'a Cluster> {
    cx.services().cluster.as_deref().ok_or(Error::Message("This instance has cluster support disabled"))
}

fn agree(cx: &mut Context, _: Args) -> Result<()> {
    enabled(cx)?;
    cx.reply.ok();
    Ok(())
}

fn read_standbys(cx: &mut Context, session: &mut Session, reads_standbys: bool) -> Result<()> {
    enabled(cx)?;
    session.reads_standbys = reads_standbys;
    cx.reply.ok();
    Ok(())
}

fn links(cx: &mut Context, _: Args) -> Result<()> {
    enabled(cx)?;
    cx.reply.array(0);
    Ok(())
}

fn keyslot(cx: &mut Context, mut args: Args) -> Result<()> {
    enabled(cx)?;
    cx.reply.count(HashSlot::of(args.bytes()?).index());
    Ok(())
}

fn relay(cx: &mut Context, mut args: Args) -> Result<()> {
    enabled(cx)?;
    publish_here(cx, Channel, args.bytes()?, args.bytes()?)
}

fn explain(cx: &Context, way: &str) -> Result<()> {
    enabled(cx)?;
    let alone = "this server owns all slots by itself. For several, install the Helm chart with cluster.enabled=true";
    Err(Error::text(format!("ERR {}", if cx.settings().cluster_map.is_some() { way } else { alone })))
}

fn explain_slots(cx: &mut Context, _: Args) -> Result<()> {
    explain(cx, "slots move by themselves: run helm upgrade with replicas=N, or with cluster.slots to place them")
}

fn explain_nodes(cx: &mut Context, _: Args) -> Result<()> {
    explain(cx, "nodes join and leave by themselves: run helm upgrade with replicas=N or standbys=N")
}

fn explain_failover(cx: &mut Context, _: Args) -> Result<()> {
    explain(cx, "a standby takes over by itself: delete the primary's pod")
}
