//! The memory limit of the process's cgroup.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

/// cgroup v1 writes "no limit" as a number above this.
const UNLIMITED: usize = 1 << 60;

/// The tightest limit on the process's cgroup or any above it. An error, as when descriptors have run out, says nothing
/// of the limit.
pub fn memory_limit(root: &Path) -> io::Result<Option<usize>> {
    let mut limits = Vec::new();
    for line in read(&root.join("proc/self/cgroup"))?.lines() {
        let Some((controllers, group)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(':')) else {
            continue;
        };
        let (mount, files) = match controllers {
            // Past `memory.high` the kernel throttles a process that has nothing to give back, almost to a halt.
            "" => ("sys/fs/cgroup", ["memory.max", "memory.high"]),
            // The statistics tell of the limits above the groups that a container can see.
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", ["memory.limit_in_bytes", "memory.stat"])
            }
            _ => continue,
        };
        // A container sees its own group at the top of the mount, which the last ancestor covers.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            for file in files {
                let text = read(&root.join(mount).join(group).join(file))?;
                let numbers = text.lines().map(|line| line.trim_start_matches("hierarchical_memory_limit "));
                limits.extend(numbers.filter_map(|number| number.parse::<usize>().ok()));
            }
        }
    }
    Ok(limits.into_iter().filter(|limit| (1..UNLIMITED).contains(limit)).min())
}

/// A file that is not there for us is empty.
fn read(path: &Path) -> io::Result<String> {
    match fs::read_to_string(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => Ok(String::new()),
        text => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        memory_limit(root.path()).unwrap()
    }

    #[test]
    fn takes_the_tightest_limit_of_cgroup_v2() {
        let mut files = vec![
            ("proc/self/cgroup", "0::/pod/cache\n"),
            ("sys/fs/cgroup/pod/memory.max", "1000000\n"),
            ("sys/fs/cgroup/pod/cache/memory.max", "max\n"),
        ];
        assert_eq!(limit_with(&files), Some(1_000_000));
        files.push(("sys/fs/cgroup/pod/cache/memory.high", "900000\n"));
        assert_eq!(limit_with(&files), Some(900_000));
    }

    #[test]
    fn finds_the_limit_of_cgroup_v1_from_inside_a_container() {
        let groups = ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n");
        let file = "sys/fs/cgroup/memory/memory.limit_in_bytes";
        let (none, statistics) = ((file, "9223372036854771712\n"), "sys/fs/cgroup/memory/memory.stat");
        assert_eq!(limit_with(&[groups, (file, "2000000\n")]), Some(2_000_000));
        assert_eq!(limit_with(&[groups, none]), None);
        let above = "rss 4096\nhierarchical_memory_limit 3000000\nhierarchical_memsw_limit 1\n";
        assert_eq!(limit_with(&[groups, none, (statistics, above)]), Some(3_000_000));
    }
}
