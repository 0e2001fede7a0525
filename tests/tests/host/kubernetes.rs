//! The manifests in `packaging/kubernetes`.

use std::path::{Path, PathBuf};
use std::process::Command;

use memleak_tests::{Ended, Process, workspace};
use serde_json::Value;

use crate::runtimes::NODE;
use crate::{assert_contains, json, on_a_host};

/// The oldest and the newest that the validator has schemas for.
const VERSIONS: [&str; 2] = ["1.25", "1.37"];

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/kubernetes").join(name)
}

fn python(arguments: &[&str], file: &Path) -> Ended {
    let packages = workspace::fetched("kubernetes-validate-1.37.0");
    let mut python = Command::new("python3");
    Process::spawn(python.env("PYTHONPATH", packages).args(arguments).arg(file)).wait()
}

fn validate(file: &Path, version: &str) -> Ended {
    python(&["-m", "kubernetes_validate", "--strict", "-k", version], file)
}

fn read(name: &str) -> Value {
    let script = "import json, sys, yaml; print(json.dumps(yaml.safe_load(open(sys.argv[1]))))";
    json(&python(&["-c", script], &path(name)).stdout)
}

#[test]
fn the_manifests_fit_the_schema_and_name_this_version() {
    for name in ["pod.yaml", "daemonset.yaml"] {
        for version in VERSIONS {
            let ended = validate(&path(name), version);
            assert!(ended.code == Some(0) && ended.stdout.contains(" passed for "), "{ended:?}");
        }
        let text = std::fs::read_to_string(path(name)).unwrap();
        assert_contains(&text, &[concat!("memleak:", env!("CARGO_PKG_VERSION"), "\n")]);
    }
    let misspelt = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    let text = std::fs::read_to_string(path("pod.yaml")).unwrap();
    std::fs::write(&misspelt, text.replace("hostPID", "hostPid")).unwrap();
    assert_ne!(validate(misspelt.path(), VERSIONS[1]).code, Some(0));
}

/// The pod is not there at first, and is then replaced by a rollout.
#[test]
fn the_daemonsets_command_records_a_pod_and_serves_its_metrics() {
    let manifest = read("daemonset.yaml");
    let container = &manifest["spec"]["template"]["spec"]["containers"][0];
    let arguments = container["args"].as_array().unwrap().iter().map(Value::to_string);
    let arguments = arguments.collect::<Vec<_>>().join(" ");
    let variable = container["env"][0]["name"].as_str().unwrap();
    let port = &container["ports"][0]["containerPort"];
    let ended = on_a_host(&format!(
        r#"{NODE}
        ip link set lo up; mkdir /var/lib/memleak
        said() {{ until [ $(grep -c "$2" log) -ge $1 ]; do kill -0 $recorder; sleep 0.1; done; }}
        : >log; {variable}=node-7 "$memleak" {arguments} -v 2>log & recorder=$!
        trap 'cat log >&2' EXIT
        said 1 'no pod shop/api-'
        in_pod a shop api-1 api; said 1 ^Attached; kill $!; said 1 ^Wrote
        in_pod b shop api-2 api; said 2 ^Attached; kill -USR1 $recorder; said 2 ^Wrote
        exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3
        kill $recorder; wait $recorder
        echo /var/lib/memleak/*/*; "$memleak" report /var/lib/memleak"#
    ));
    assert_eq!(ended.code, Some(0), "{ended:?}");
    assert_contains(
        &ended.stdout,
        &[
            r#"running{target="shop/api/api",container="api",pod="api-2",namespace="shop"} 1"#,
            "\n/var/lib/memleak/node-7/shop_api_api\n",
            "Container api (bbbbbbbbbbbb) in pod shop/api-2",
        ],
    );
}
