//! The limits of the process's cgroup.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

/// cgroup v1 writes "no limit" as a number above this.
const UNLIMITED: usize = 1 << 60;

/// The tightest limit on the process's cgroup or any above it. An error, as when descriptors have run out, says nothing
/// of the limit.
pub fn memory_limit(root: &Path) -> io::Result<Option<usize>> {
    // Past `memory.high` the kernel throttles a process that has nothing to give back, almost to a halt. The statistics
    // of cgroup v1 tell of the limits above the groups that a container can see.
    tightest(root, "memory", &["memory.limit_in_bytes", "memory.stat"], &["memory.max", "memory.high"])
}

/// In doubt it says that there is one.
pub fn has_cpu_quota(root: &Path) -> bool {
    !matches!(tightest(root, "cpu", &["cpu.cfs_quota_us"], &["cpu.max"]), Ok(None))
}

fn tightest(root: &Path, controller: &str, v1_files: &[&str], v2_files: &[&str]) -> io::Result<Option<usize>> {
    let mut limits = Vec::new();
    for line in read(&root.join("proc/self/cgroup"))?.lines() {
        let Some((controllers, group)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(':')) else {
            continue;
        };
        let (mount, files) = match controllers {
            "" => ("", v2_files),
            _ if controllers.split(',').any(|name| name == controller) => (controller, v1_files),
            _ => continue,
        };
        // A container sees its own group at the top of the mount, which the last ancestor covers.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            for file in files {
                let text = read(&root.join("sys/fs/cgroup").join(mount).join(group).join(file))?;
                let numbers = text.lines().map(|line| line.trim_start_matches("hierarchical_memory_limit "));
                limits.extend(numbers.filter_map(|number| number.split(' ').next()?.parse::<usize>().ok()));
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

    fn root_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    fn limit_with(files: &[(&str, &str)]) -> Option<usize> {
        memory_limit(root_with(files).path()).unwrap()
    }

    #[test]
    fn finds_a_cpu_quota_in_both_versions() {
        let (v1, v2) = (("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n"), ("proc/self/cgroup", "0::/pod/cache\n"));
        for (groups, file, text, has_quota) in [
            (v1, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n", true),
            (v1, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n", false),
            (v2, "sys/fs/cgroup/pod/cpu.max", "50000 100000\n", true),
            (v2, "sys/fs/cgroup/pod/cpu.max", "max 100000\n", false),
        ] {
            assert_eq!(has_cpu_quota(root_with(&[groups, (file, text)]).path()), has_quota, "{file}: {text}");
        }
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
