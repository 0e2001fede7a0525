//! Whether the running kernel preempts its own code. Only debugfs says so outright, and that is
//! seldom mounted, so it is worked out from how the kernel was built and booted.

/// True too if there is no telling.
pub fn is_possible() -> bool {
    let uname = rustix::system::uname();
    let parameters = std::fs::read_to_string("/proc/cmdline").unwrap_or_default();
    let is_set = |option: &str| {
        procfs::kernel_config()
            .is_ok_and(|config| config.get(option) == Some(&procfs::ConfigSetting::Yes))
    };
    judge(&uname.version().to_string_lossy(), &parameters, is_set)
}

/// `version` is what `uname -v` prints.
fn judge(version: &str, parameters: &str, is_set: impl Fn(&str) -> bool) -> bool {
    match version.split(' ').find(|word| word.starts_with("PREEMPT")) {
        None => false,
        Some("PREEMPT_DYNAMIC") => {
            let own = parameters.split_whitespace().take_while(|&word| word != "--");
            match own.filter_map(|word| word.strip_prefix("preempt=")).last() {
                Some(mode) => !matches!(mode, "none" | "voluntary"),
                None => !is_set("CONFIG_PREEMPT_VOLUNTARY") && !is_set("CONFIG_PREEMPT_NONE"),
            }
        }
        Some(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boot_parameter_outranks_the_default_and_doubt_counts_as_yes() {
        let dynamic = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)";
        let cases = [
            ("#1 SMP Tue Jun 3 10:00:00 UTC 2025", "preempt=full", "", false),
            ("#1 SMP PREEMPT Tue Jun 3", "preempt=none", "", true),
            ("#1 SMP PREEMPT_RT Debian", "", "", true),
            (dynamic, "quiet", "CONFIG_PREEMPT_VOLUNTARY", false),
            (dynamic, "quiet", "CONFIG_PREEMPT_NONE", false),
            (dynamic, "quiet", "CONFIG_PREEMPT_LAZY", true),
            (dynamic, "quiet", "", true),
            (dynamic, "preempt=none preempt=full", "CONFIG_PREEMPT_VOLUNTARY", true),
            (dynamic, "preempt=voluntary\n", "CONFIG_PREEMPT", false),
            (dynamic, "quiet -- preempt=none", "CONFIG_PREEMPT", true),
        ];
        for (version, line, set, expected) in cases {
            let possible = judge(version, line, |option| option == set);
            assert_eq!(possible, expected, "{version}; {line}; {set}");
        }
    }
}
