//! A counting client of a cluster, for `deploy/tests/test_cluster.py`, which describes what it prints.

use redis::Commands;
use redis::cluster::ClusterClient;

fn main() -> redis::RedisResult<()> {
    let [_, host, password] = &std::env::args().collect::<Vec<_>>()[..] else { panic!("usage: counter HOST PASSWORD") };
    let mut cluster = ClusterClient::new([format!("redis://:{password}@{host}")])?.get_connection()?;
    for round in 1_u64.. {
        for index in 0..50 {
            assert_eq!(cluster.incr::<_, _, u64>(format!("redis-rs:{index}"), 1)?, round);
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        println!("{round}");
    }
    Ok(())
}
