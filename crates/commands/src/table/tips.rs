//! What COMMAND tells a cluster's clients of the commands that are not for one node: where to send each, and how to join
//! the replies.

use super::Command;

const POLICIES: &[(&str, Option<&str>, &str)] = &[
    ("multi_shard", None, "mget"),
    ("multi_shard", Some("all_succeeded"), "mset msetex"),
    ("multi_shard", Some("agg_sum"), "del exists touch unlink"),
    ("all_shards", None, "keys cluster|slot-stats"),
    ("all_shards", Some("agg_sum"), "dbsize"),
    ("all_shards", Some("agg_min"), "wait waitaof"),
    ("all_shards", Some("agg_logical_and"), "script|exists"),
    ("all_shards", Some("one_succeeded"), "function|kill script|kill"),
    ("all_shards", Some("all_succeeded"), "flushall flushdb memory|purge ping"),
    ("all_shards", Some("all_succeeded"), "function|delete function|flush function|load function|restore"),
    ("all_shards", Some("special"), "function|stats info memory|doctor memory|malloc-stats memory|stats randomkey"),
    ("all_nodes", None, "slowlog|get"),
    ("all_nodes", Some("agg_sum"), "latency|reset slowlog|len"),
    ("all_nodes", Some("all_succeeded"), "acl|deluser acl|save acl|setuser client|setinfo client|setname"),
    ("all_nodes", Some("all_succeeded"), "config|resetstat config|rewrite config|set script|flush script|load"),
    ("all_nodes", Some("all_succeeded"), "slowlog|reset"),
    ("all_nodes", Some("special"), "latency|doctor latency|graph latency|histogram latency|history latency|latest"),
    ("special", Some("special"), "scan"),
];

pub fn tips(command: &Command) -> Vec<String> {
    let policies = POLICIES.iter().find(|(.., names)| names.split(' ').any(|name| name == command.name));
    let request = policies.map(|(request, ..)| format!("request_policy:{request}"));
    request.into_iter().chain(policies.and_then(|it| it.1).map(|policy| format!("response_policy:{policy}"))).collect()
}

#[test]
fn each_name_is_a_command() {
    for name in POLICIES.iter().flat_map(|(.., names)| names.split(' ')) {
        assert!(super::commands().iter().any(|command| command.name == name), "{name}");
    }
}
