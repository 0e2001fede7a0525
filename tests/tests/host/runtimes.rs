//! `--container` and `--pod`, on real processes beside the files that each runtime would keep.

use memleak_tests::Ended;
use serde_json::{Value, json};

use crate::{assert_contains, on_a_host};

/// `run DIGIT CGROUP` starts a process in the container whose `$id` is 64 of that digit.
/// `put FILE TEXT` writes a record. In all three, `%ID` stands for the id.
pub const NODE: &str = r#"for folder in /run /var/lib /var/log; do mount -t tmpfs none $folder; done
    next_id() { id=$(printf "$1%.0s" {1..64}); }
    run() { next_id $1; start "$creeping" idle; place "${2//%ID/$id}" $!; }
    put() { file=${1//%ID/$id}; mkdir -p "${file%/*}"; printf %s "${2//%ID/$id}" >"$file"; }
    in_pod() {
        run $1 /kubepods.slice/kubepods-pod1.slice/cri-containerd-%ID.scope
        put /run/containerd/io.containerd.runtime.v2.task/k8s.io/%ID/config.json '{"annotations": {
            "io.kubernetes.cri.sandbox-namespace": "'$2'", "io.kubernetes.cri.sandbox-name": "'$3'",
            "io.kubernetes.cri.container-name": "'$4'", "io.kubernetes.cri.container-type": "'${5:-container}'"}}'
    }
    count() { "$memleak" census --no-holders --format json "$@" 2>&1 || true; }"#;

fn on_a_node(script: &str) -> Ended {
    let ended = on_a_host(&format!("{NODE}\n{script}"));
    assert_eq!(ended.code, Some(0), "{ended:?}");
    ended
}

fn containers(line: &str) -> Vec<Value> {
    let report = crate::json(line);
    let processes = report["target"]["processes"].as_array().unwrap();
    processes.iter().map(|process| process["container"].clone()).collect()
}

fn container(digit: &str, name: &str, pod: Option<(Option<&str>, &str)>) -> Value {
    let pod = pod.map(|(namespace, name)| json!({ "namespace": namespace, "name": name }));
    json!({ "id": digit.repeat(64), "name": name, "pod": pod })
}

#[test]
fn each_runtimes_records_name_its_containers() {
    let ended = on_a_node(
        r#"run a /system.slice/docker-%ID.scope
        put /var/lib/docker/containers/%ID/config.v2.json '{"Name": "/web", "Config": {"Labels": null}}'
        storage=/var/lib/containers/storage/overlay-containers
        run b /machine.slice/libpod-%ID.scope/container
        put $storage/volatile-containers.json '[{"id": "%ID", "names": ["cart"]}]'
        put $storage/%ID/userdata/config.json '{"annotations": {"io.container.manager": "libpod",
            "io.kubernetes.cri-o.SandboxID": "'$(printf '9%.0s' {1..64})'"}}'
        next_id 8
        put $storage/containers.json '[{"id": "%ID", "names": ["999999999999-infra"]}]'
        put $storage/%ID/userdata/config.json '{"hostname": "till"}'
        run c /kubepods.slice/kubepods-pod2.slice/crio-%ID.scope
        put /run/containers/storage/overlay-containers/%ID/userdata/config.json '{"annotations": {
            "io.kubernetes.pod.namespace": "data", "io.kubernetes.pod.name": "db-0",
            "io.kubernetes.container.name": "db", "io.kubernetes.cri-o.ContainerType": "container"}}'
        start "$creeping" idle; place /kubepods.slice/kubepods-pod2.slice/crio-conmon-$id.scope $!
        in_pod d shop api-1 api
        run e /kubepods/besteffort/pod3/%ID
        put /var/log/containers/cron-x_jobs_mail-out-%ID.log ''
        count --container web; count --pod till; count --pod data/db-0
        count --container containerd://dddddddd; count --container mail-out"#,
    );
    assert_eq!(
        ended.stdout.lines().flat_map(containers).collect::<Vec<_>>(),
        [
            container("a", "web", None),
            container("b", "cart", Some((None, "till"))),
            container("c", "db", Some((Some("data"), "db-0"))),
            container("d", "api", Some((Some("shop"), "api-1"))),
            container("e", "mail-out", Some((Some("jobs"), "cron-x"))),
        ]
    );
}

/// A shell stands in for each monitor.
#[test]
fn a_monitor_leads_to_records_in_any_folder() {
    let ended = on_a_node(
        r#"cp /bin/sh conmon; cp /bin/sh containerd-shim-runc-v2; here=$PWD
        watched() { start "$@"; place $cgroup$id $(pgrep -P $!); }
        next_id a; cgroup=/user.slice/libpod-
        put /run/home/btrfs-containers/%ID/userdata/config.json '{}'
        put /run/home/btrfs-containers/containers.json '[{"id": "%ID", "names": ["rootless"]}]'
        watched ./conmon -c '"$creeping" idle; exit' -b /run/home/btrfs-containers/$id/userdata
        next_id b; cgroup=/docker/
        put /run/other/moby/%ID/config.json '{"mounts": [{"source": "/run/data/containers/%ID/hosts"}]}'
        put /run/data/containers/%ID/config.v2.json '{"Name": "/moved"}'
        watched env -C /run/other/moby/$id "$here/containerd-shim-runc-v2" -c '"$creeping" idle; exit'
        count --container rootless; count --container moved"#,
    );
    let found: Vec<_> = ended.stdout.lines().flat_map(containers).collect();
    assert_eq!(found, [container("a", "rootless", None), container("b", "moved", None)]);
}

#[test]
fn a_pod_is_its_containers_and_several_matches_are_listed() {
    let ended = on_a_node(
        "in_pod 0 shop api-1 '' sandbox; in_pod a shop api-1 api; in_pod b shop api-1 proxy
        sleep 0.1; in_pod c shop api-0 api; in_pod d test api-1 api
        count --pod shop/api-1; count --pod 'shop/api-*' --container api
        count --container api; count --pod api-1; count --container aaa; count --pod web",
    );
    let lines: Vec<_> = ended.stdout.lines().collect();
    let in_pod = |digit, name| container(digit, name, Some((Some("shop"), "api-1")));
    assert_eq!(containers(lines[0]), [in_pod("a", "api"), in_pod("b", "proxy")]);
    assert_eq!(containers(lines[1]), [in_pod("a", "api")]);
    let [first, second] =
        ["api (aaaaaaaaaaaa) in pod shop/api-1", "api (dddddddddddd) in pod test"];
    assert_contains(lines[2], &["several containers match api", first, second]);
    assert_contains(lines[3], &["several pods", "shop/api-1, test/api-1"]);
    assert_contains(lines[4], &["no container aaa is running", first]);
    assert_contains(lines[5], &["no pod web", "shop/api-0, shop/api-1, test/api-1"]);
}

#[test]
fn bad_records_leave_the_id_and_names_stay_text() {
    let ended = on_a_node(
        r#"records=/var/lib/docker/containers
        run a /docker/%ID; mkdir -p $records/$id; mkfifo $records/$id/config.v2.json
        run b /docker/%ID; put $records/%ID/config.v2.json '{"Name": "/cut'
        run c /docker/%ID; put $records/%ID/config.v2.json '{"Name": "/x\u001b[2J\"\n"}'
        count --container aaaa; count --container bbbb; count --container none
        for format in text prometheus; do "$memleak" census --container cccc --format $format; done"#,
    );
    for (line, digit) in ended.stdout.lines().zip(["a", "b"]) {
        assert_eq!(
            containers(line),
            [json!({ "id": digit.repeat(64), "name": null, "pod": null })]
        );
    }
    assert!(!ended.stdout.contains('\x1b'), "{}", ended.stdout);
    assert_contains(&ended.stdout, &[r#"Container x\u{1b}[2J"\n (cccc"#, r#"container="x\\u{1b}"#]);
}

#[test]
fn a_pid_from_inside_a_container_gets_a_hint() {
    let ended = on_a_node(
        r#"start unshare --pid --fork sh -c '"$creeping" idle; exit'
        pid=$(pgrep creeping); next_id a; place /docker/$id $pid
        echo "-p $pid for creeping in container aaaaaaaaaaaa"; count -p 2; count -p 3"#,
    );
    // Outside, 2 and 3 were commands that have ended.
    let lines: Vec<_> = ended.stdout.lines().collect();
    assert_contains(lines[1], &["there is no process 2", lines[0]]);
    assert!(lines[2].contains("no process 3") && !lines[2].contains("container"), "{ended:?}");
}

#[test]
fn flags_that_disagree_are_refused() {
    let refused = |flags: &[&str], why| memleak_tests::Memleak::run(flags).assert_refused(why);
    for other in ["-p4194305", "--command=true", "--unit=none"] {
        refused(&["--container", "api", other], "cannot be used with");
    }
    refused(&["census", "--container", "api", "--core", "core"], "cannot be used with");
    refused(&["--pod", "a/b/c"], "NAMESPACE/NAME");
    refused(&["--container", ""], "a value is required");
}
