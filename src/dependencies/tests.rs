//! Tests what tracing finds out about real shell commands.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::shell;

fn trace(line: &str, folder: &Path) -> Dependencies {
    let recorder = Recorder::new(folder, &[]);
    let limit = Duration::from_secs(60);
    let (ended, dependencies) =
        shell::run_traced(&mut shell::command(line, folder), recorder, limit, &AtomicBool::new(false))
            .unwrap();
    assert!(ended.status.unwrap().success(), "{line}: {}", ended.output);
    dependencies
}

/// Makes a folder with the files `a`, `b`, `one/x` and `two/x`, and the links `file` and `folder`.
fn sample_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in ["a", "b", "one/x", "two/x"] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
    symlink("a", folder.path().join("file")).unwrap();
    symlink("one", folder.path().join("folder")).unwrap();
    folder
}

fn edit(line: &str, folder: &Path) {
    assert!(shell::command(line, folder).status().unwrap().success(), "{line}");
}

#[test]
fn the_drivers_cache_is_no_dependency() {
    let dependencies = trace("cat a ~/.nv/ComputeCache/index ~/.nv/other || true", sample_folder().path());
    let has = |end| dependencies.list.iter().any(|dependency| dependency.path.ends_with(end));
    assert!(has(".nv/other") && !has("ComputeCache/index"));
}

#[test]
fn a_change_to_anything_that_a_command_used_prevents_reuse() {
    for (command, change) in [
        ("cat a", "echo > a"),
        ("cat a", "rm a"),
        ("cat a", "cp -p a old; printf z > a; touch -r old a"),
        ("cd one && (cat x & wait)", "echo > one/x"),
        ("cat new || cat a", "touch new"),
        ("test -s a", ": > a"),
        ("test -x a || true", "chmod +x a"),
        ("cat one/*", "touch one/y"),
        ("cat file", "ln -sf b file"),
        ("readlink file", "ln -sf ./a file"),
        ("cd folder; cat x", "ln -sfn two folder"),
        ("ln -sf a file; cat file", "echo > a"),
        ("ln a hard; cat hard; rm hard; :", "echo > a"),
        ("PATH=$PWD/one:$PATH; cat a", "cp /bin/true one/cat"),
        ("test -e kept || echo 1 > kept; cat kept", "echo 2 > kept"),
    ] {
        let folder = sample_folder();
        let dependencies = trace(command, folder.path());
        // Making a hard link changes the file's stamp, which looks like a save.
        assert!(dependencies.allow_reuse() || command.contains("hard"), "{command}: {dependencies:?}");
        edit(change, folder.path());
        assert!(!dependencies.allow_reuse(), "{command}, then {change}");
    }
}

#[test]
fn other_changes_and_a_commands_own_files_allow_reuse() {
    for (command, change) in [
        ("cat a", "echo > b; touch a new"),
        ("cat a >> log", "echo > log"),
        ("cat a > made; cat made", "rm made"),
        ("t=$(mktemp -d); cp a $t/a; cat $t/*; rm -r $t", ":"),
        ("ls; echo > made", "mkdir .klab"),
        ("cat /proc/self/stat; head -c 1 /dev/urandom", ":"),
    ] {
        let folder = sample_folder();
        let dependencies = trace(command, folder.path());
        edit(change, folder.path());
        assert!(dependencies.allow_reuse(), "{command}, then {change}: {:?}", dependencies.incomplete);
    }
}

#[test]
fn a_command_that_feeds_on_its_own_output_is_never_reused() {
    for command in ["echo >> a; cat a", "echo >> new; cat new", "x=$(cat a); echo $x$x > a", "mv a c"] {
        let folder = sample_folder();
        assert!(trace(command, folder.path()).incomplete.unwrap().contains("also read"), "{command}");
    }
}

#[test]
fn a_pipe_from_another_process_makes_the_dependencies_incomplete() {
    let folder = sample_folder();
    edit("mkfifo pipe", folder.path());
    let mut writer = shell::command("echo 1 > pipe", folder.path()).spawn().unwrap();
    assert!(trace("cat pipe", folder.path()).incomplete.unwrap().contains("not a regular file"));
    writer.wait().unwrap();
}

#[test]
#[ignore = "needs Python"]
fn a_server_makes_the_dependencies_incomplete() {
    let folder = sample_folder();
    let connect = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect_ex('server')\"";
    let without_server = trace(connect, folder.path());
    assert_eq!(without_server.incomplete, None);
    let _server = UnixListener::bind(folder.path().join("server")).unwrap();
    assert!(!without_server.allow_reuse());
    assert!(trace(connect, folder.path()).incomplete.unwrap().contains("server"));
}

#[test]
fn a_process_that_a_command_leaves_behind_goes_on_working() {
    let folder = sample_folder();
    edit("mkfifo go done", folder.path());
    trace("(read _ < go; cat a > done) &", folder.path());
    edit("echo > go; test $(cat done) = a", folder.path());
}

#[test]
fn only_the_projects_own_files_are_recorded() {
    let folder = sample_folder();
    let outside = sample_folder();
    edit("mkdir env; touch .secret env/pyvenv.cfg env/module", folder.path());
    let line = format!("cat a .secret env/module {}/b; cat missing; cp b made", outside.path().display());
    let mut list = WatchList::default();
    list.add_dependencies(&trace(&line, folder.path()), folder.path());
    assert_eq!(list.files, ["a", "b"].map(|name| folder.path().join(name)).into());
    for watched in [folder.path().join(".secret"), folder.path().join("missing"), outside.path().join("b")] {
        assert!(list.other_paths.contains(&watched), "{watched:?}");
    }
    assert!(!list.other_paths.iter().any(|path| path.ends_with("module") || path.starts_with("/usr")));
}
