//! Tests the tools' answers, and the life of the server.

use std::fs;

use serde_json::{Value, json};

use super::{Server, WORKSPACE};
use crate::common::{Folder, descendants, is_running, wait_until};
use crate::cuda::Machine;

fn started() -> (Folder, Server) {
    let folder = Folder::new();
    folder.copy("kernels/saxpy.ptx", "k.ptx").write("w.yaml", WORKSPACE);
    let server = Server::start(folder.command(&["mcp"]));
    (folder, server)
}

fn baseline(document: &Value) -> &Value {
    &document["runs"][0]["baseline"]
}

#[test]
fn a_run_is_compared_with_the_last_by_its_id_in_a_history_that_others_write_too() {
    let (folder, mut server) = started();
    assert_eq!(server.run()["id"], 1);
    let workers = descendants(server.process.id());
    folder.klab(&["run", "w.yaml"]).exits(0);
    let wider = server.call("run", json!({"workspace": "./w.yaml", "set": {"tile": 128}}));
    assert_eq!((&wider["id"], &baseline(&wider)["name"]), (&json!(3), &json!("run 1")));
    assert!(baseline(&wider)["reason"].as_str().unwrap().contains("grid 4→2, block 64→128"), "{wider}");

    // The vars of a call end with it.
    let again = server.call("run", json!({"workspace": folder.path("w.yaml").canonicalize().unwrap()}));
    assert_eq!(baseline(&again)["name"], "run 3");
    assert!(baseline(&again)["reason"].as_str().unwrap().contains("block 128→64"), "{again}");
    let pinned = server.call("run", json!({"workspace": "w.yaml", "baseline": 2}));
    assert_eq!([&baseline(&pinned)["name"], &baseline(&pinned)["verdict"]], ["run 2", "unchanged"]);
    assert!(workers.into_iter().all(is_running), "the worker was kept warm");

    let history = server.call("history", json!({"workspace": "w.yaml", "limit": 2}));
    assert_eq!([&history["runs"][0]["id"], &history["runs"][1]["id"], &history["runs_left_out"]], [4, 5, 3]);
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn on_the_stand_in_driver_the_baseline_outlives_a_lost_worker() {
    let machine = Machine::new("13.0", 90).with_toolkit("13.0");
    let mut server = Server::start(machine.command(&["mcp"]));
    let mut run = |cycles: u32| server.call("run", json!({"workspace": "w.yaml", "set": {"cycles": cycles}}));
    assert_eq!(run(4000)["status"], "passed");
    assert_eq!(run(0)["status"], "faulted");
    let faster = run(2000);
    assert_eq!([&baseline(&faster)["name"], &baseline(&faster)["verdict"]], ["run 1", "faster"], "{faster}");
    assert!((-0.52..-0.48).contains(&baseline(&faster)["change"].as_f64().unwrap()), "{faster}");

    machine.folder.replace("w.yaml", "grid:", "sweep: {over: {cycles: [9000, 3000, 6000]}}\ngrid:");
    let best = &server.call("tune", json!({"workspace": "w.yaml"}))["best"];
    assert_eq!([&best[0]["vars"], &best[0]["winner"]], [&json!("cycles=3000"), &json!(true)], "{best}");
}

#[test]
fn a_window_shows_what_is_wrong_and_stays_inside_its_buffer() {
    let (folder, mut server) = started();
    let code = |document: Value| document["diagnostics"][0]["code"].clone();
    assert_eq!(code(server.call("read_buffer", json!({"buffer": "y"}))), "no_result");
    folder.write(
        "w.yaml",
        WORKSPACE.replace("shape: n", "shape: [20, 10]").replace("{i32: n}", "{i32: n - 11}"),
    );
    assert_eq!(server.run()["status"], "failed");

    let window = server.call("read_buffer", json!({"buffer": "y"}));
    assert_eq!([&window["start"], &window["values"]], [&json!([18, 9]), &json!(["1.0!", "1.0!"])]);
    assert_eq!(window["expected"], json!(["379.0", "399.0"]));
    let input = server.call("read_buffer", json!({"buffer": "y", "initial": true, "rows": 1, "columns": 2}));
    assert_eq!(input["values"], json!(["1.0 1.0"]));
    for (arguments, expected) in [
        (json!({"buffer": "z"}), "unknown_name"),
        (json!({"buffer": "y", "variant": "fast"}), "unknown_name"),
        (json!({"buffer": "y", "start": [20, 0]}), "invalid_value"),
        (json!({"buffer": "y", "start": [0]}), "invalid_value"),
        (json!({"buffer": "y", "rows": 0}), "limit_exceeded"),
        (json!({"buffer": "y", "row": 1}), "usage"),
    ] {
        let id = server.begin("read_buffer", arguments);
        let mut result = server.response(id);
        assert_eq!(result["isError"], true);
        assert_eq!(code(result["structuredContent"].take()), expected);
    }
    // The worker still holds the buffers of the run before, which must not pass for this one's.
    folder.write("k.ptx", "broken");
    server.run();
    assert_eq!(code(server.call("read_buffer", json!({"buffer": "y"}))), "no_result");
}

#[test]
fn the_explanation_names_the_wasteful_line_and_what_was_not_measured() {
    let folder = Folder::with_examples();
    folder.replace(
        "workspaces/transpose.yaml",
        "entry: tiled",
        "variants: {tiled: {entry: tiled}, naive: {entry: naive}}",
    );
    let mut server = Server::start(folder.command(&["mcp"]));
    let arguments = json!({"workspace": "workspaces/transpose.yaml", "set": {"rows": 64, "columns": 64}, "variant": "naive"});
    let document = server.call("explain_speed", arguments);
    assert_eq!(document["launches"].as_array().map(Vec::len), Some(1), "{document}");
    let finding = &document["launches"][0]["profile"]["findings"][0];
    assert!(finding["code"] == "uncoalesced_access" && finding["line"].is_number(), "{document}");
    assert!(document["not_known"].to_string().contains("does not time"), "{document}");
}

#[test]
fn a_sweep_reports_its_sound_and_its_broken_configurations() {
    let (folder, mut server) = started();
    folder.write("w.yaml", format!("{WORKSPACE}sweep: {{over: {{scale: [2, 3]}}}}"));
    let tuned = server.call("tune", json!({"workspace": "w.yaml"}));
    assert_eq!([&tuned["best"][0]["vars"], &tuned["broken"][0]["vars"]], ["scale=2", "scale=3"], "{tuned}");
    assert_eq!(tuned["broken"][0]["diagnostics"][0]["code"], "wrong_result");
    assert_eq!(server.run()["status"], "passed");
}

#[test]
fn a_cancellation_ends_its_own_call_and_no_other() {
    let (folder, mut server) = started();
    folder.write("slow.yaml", WORKSPACE.replace("kernel: k.ptx", "build: touch began; sleep 3600"));
    let slow = server.begin("run", json!({"workspace": "slow.yaml"}));
    wait_until("the build has begun", || folder.path("began").exists());
    let [dropped, kept] = [(); 2].map(|()| server.begin("run", json!({"workspace": "w.yaml"})));
    for id in [dropped, slow] {
        server.notify("notifications/cancelled", json!({"requestId": id}));
    }
    let document = &server.response(kept)["structuredContent"];
    assert_eq!([&document["status"], &document["id"]], [&json!("passed"), &json!(1)]);
}

#[test]
fn the_server_listens_on_no_port_and_ends_with_its_input_even_during_a_call() {
    let (folder, mut server) = started();
    server.run();
    let mut family = descendants(server.process.id());
    family.push(server.process.id());
    let tables = ["tcp", "tcp6", "udp", "udp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")));
    let bound = Vec::from_iter(
        tables
            .iter()
            .flatten()
            .flat_map(|table| table.lines())
            .filter_map(|line| Some(format!("socket:[{}]", line.split_whitespace().nth(9)?))),
    );
    for entry in family.iter().flat_map(|id| fs::read_dir(format!("/proc/{id}/fd"))).flatten().flatten() {
        let target = fs::read_link(entry.path()).unwrap_or_default();
        assert!(!bound.contains(&target.display().to_string()), "{entry:?}");
    }

    folder.replace("w.yaml", "kernel: k.ptx", "build: touch began; sleep 3600");
    server.begin("run", json!({"workspace": "w.yaml"}));
    wait_until("the build has begun", || folder.path("began").exists());
    family.extend(descendants(server.process.id()));
    drop(server.process.stdin.take());
    assert!(server.process.wait().unwrap().success());
    wait_until("its children have ended", || !family.iter().copied().any(is_running));
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn an_explanation_keeps_the_runs_baseline_and_has_its_sentence_counters_and_stalls() {
    let counters = |conflicts: u32| {
        let shared = "pauses l1tex__data_bank_conflicts_pipe_lsu_mem_shared";
        let wavefronts = format!("pauses l1tex__data_pipe_lsu_wavefronts_mem_shared {}", conflicts + 1000);
        let samples =
            format!("pauses sample 0x10 selected 5000\npauses sample 0x20 mio_throttle {}", conflicts + 100);
        format!(
            "{shared} {conflicts}\n{wavefronts}\npauses sm__throughput 70\npauses gpu__compute_memory_throughput 20\n{samples}\n"
        )
    };
    let machine = Machine::new("13.0", 90).with_counters(&counters(0)).with_toolkit("13.0");
    let mut server = Server::start(machine.command(&["mcp"]));
    let workspace = json!({"workspace": "w.yaml"});
    let first = server.call("explain_speed", workspace.clone());
    assert!(first["launches"][0]["why"].to_string().contains("Limited by instruction throughput"), "{first}");
    assert!(first["launches"][0]["counters"].to_string().contains("bank conflicts: 0"), "{first}");

    machine.folder.write("counters", counters(31_000)).replace("w.yaml", "cycles: 2000", "cycles: 30000");
    assert_eq!(server.run()["runs"][0]["baseline"]["verdict"], "slower");
    let document = server.call("explain_speed", workspace);
    let launch = &document["launches"][0];
    assert_eq!(document["runs"][0]["explanation"]["cause"], "bank_conflicts", "{document}");
    assert!(
        launch["why"].to_string().contains("Slower because shared-memory bank conflicts rose"),
        "{document}"
    );
    assert!(launch["counters"].to_string().contains("bank conflicts: 0 → 31.0 k"), "{document}");
    let stall = launch["stalls"][0].as_str().unwrap();
    assert!(stall.contains("kernels.cu:") && stall.contains("queueing for shared memory"), "{document}");
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_server_sees_an_edit_of_the_makefile_that_gave_a_macro() {
    let folder = Folder::new();
    folder.write("k.cu", "__global__ void k(int* y) { *y = VALUE; }\n");
    folder.write("Makefile", "include flags.mk\n").write("flags.mk", "NVCCFLAGS = -DVALUE=7\n");
    folder.write(
        "w.yaml",
        "kernel: k.cu\ncompiler: nvcc\ngrid: 1\nblock: 1\nargs: [y]\n\
         buffers: {y: {type: i32, shape: 1}}\nexpect: {y: {expr: 7}}\n",
    );
    let mut server = Server::start(folder.command(&["mcp"]));
    assert_eq!(server.run()["status"], "passed");
    folder.replace("flags.mk", "7", "8");
    assert_eq!(server.run()["status"], "failed");
}
