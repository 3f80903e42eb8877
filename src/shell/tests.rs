//! Tests that values reach commands as text, and that the cause of a failure is found in its output.

use std::process::Command;

use super::*;

const VALUES: [&str; 7] = [
    "plain",
    "",
    "two  words",
    "$(touch RAN) `touch RAN`; touch RAN",
    "it's \"so\" * \\n \\",
    "'; touch RAN; '\"; touch RAN; \"",
    "one\nEOF\ntouch RAN\nKLAB_END_OF_DOCUMENT\ntouch RAN",
];

/// Each script prints `<VALUE>`, and perhaps a newline. `@` stands for the value.
const SCRIPTS: [&str; 21] = [
    "printf '<%s>' @",
    "printf %s \\<@\\>",
    "printf %s \"<@>\"",
    "printf %s '<@>'",
    "x=@; printf '<%s>' \"$x\"",
    "# don't mind @\nprintf '<%s>' @",
    ": \"it's\" '\"' \\'; printf '<%s>' @",
    "printf %s \"$(printf '<%s>' @)\"",
    "printf %s \"$(printf %s \"<@>\")\"",
    "printf %s \"$(printf %s '<@>')\"",
    "printf %s \"`printf '<%s>' @`\"",
    "printf %s \"`printf %s '<@>'`\"",
    "case @ in @) printf %s '<@>';; esac",
    "cat <<EOF\n<@>\nEOF",
    "cat <<'EOF' | cat\n<@>\nEOF\n",
    "cat <<-\\EOF\n\t<@>\n\tEOF",
    ": <<EOF\nit's\nEOF\nprintf '<%s>' @",
    "sh <<'EOF'\nprintf '<%s>' @\nEOF",
    "sh <<EOF\nprintf '<%s>' @\nEOF",
    "sh <<EOF\n: $HOME; printf %s '<@>'\nEOF",
    "sh -e <<'EOF'\nprintf %s '<@>'\nEOF",
];

fn script(template: &str, value: &str) -> Script {
    let mut script = Script::default();
    script.push_code(template);
    script.with_value("@", value)
}

/// Runs a script with `shell` in the place of `sh`, checks that no value was run, and returns what it printed.
#[track_caller]
fn printed(shell: &str, script: &Script) -> String {
    let folder = tempfile::tempdir().unwrap();
    let prepared = script.command(folder.path()).unwrap();
    let mut command = Command::new(shell);
    command.arg0("sh").args(prepared.get_args()).current_dir(&folder);
    let output =
        command.envs(prepared.get_envs().map(|(name, value)| (name, value.unwrap()))).output().unwrap();
    assert!(output.status.success() && !folder.path().join("RAN").exists(), "{prepared:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn assert_values_stay_text(shell: &str) {
    for value in VALUES {
        for template in SCRIPTS {
            let printed = printed(shell, &script(template, value));
            assert_eq!(printed.trim_end(), format!("<{value}>"), "{template}");
        }
    }
}

#[test]
fn a_value_stays_text_wherever_it_stands() {
    assert_values_stay_text("sh");
}

#[test]
#[ignore = "needs bash, which is `sh` on some systems"]
fn a_value_stays_text_in_bash() {
    assert_values_stay_text("bash");
}

#[test]
fn a_quoted_here_document_keeps_its_own_text() {
    let script = script("cat <<'E F'\n  $HOME `a` \\\\ '@' \\\n\"@\"\nE F\necho $((1 + 1))", "a b");
    assert_eq!(printed("sh", &script), "  $HOME `a` \\\\ 'a b' \\\n\"a b\"\n2\n");
}

#[test]
fn a_nested_shell_splits_words_and_runs_no_value() {
    for start in ["sh -c", "env X=1 /bin/sh -e -c", "eval"] {
        let template = format!("{start} 'printf [%s] @ \"@\"'");
        assert_eq!(printed("sh", &script(&template, "-O3 -g")), "[-O3][-g][-O3 -g]");
        assert_eq!(printed("sh", &script(&template, VALUES[3])), format!("[{0}][{0}]", VALUES[3]));
        let template = format!("{start} \"printf [%s] @ '@' \\\"@\\\"\"");
        assert_eq!(printed("sh", &script(&template, VALUES[3])), format!("[{}]", VALUES[3]).repeat(3));
    }
    let as_argument = script("sh -c 'printf %s \"$1\"' -c '@'", VALUES[3]);
    assert_eq!(printed("sh", &as_argument), VALUES[3]);
}

#[test]
fn arithmetic_takes_numbers_and_refuses_text() {
    assert_eq!(printed("sh", &script("echo $((@ * 2))", "-4")), "-8\n");
    assert_eq!(printed("sh", &script("echo $(($(printf %s @ | wc -c) * 2))", "a b")), "6\n");
    assert!(script("echo $((@ * 2))", "a[$(touch RAN)]").command(".".as_ref()).is_err());
}

#[test]
fn a_script_is_found_in_records_of_either_spelling() {
    let recorded = script("cc @ \"<@>\" '<@>'", "a b");
    assert!(recorded.is_recorded_as(&recorded.to_string()));
    assert!(recorded.is_recorded_as("cc 'a b' \"<\"'a b'\">\" '<''a b''>'"));
    assert!(!recorded.is_recorded_as(&script("cc @ \"<@>\" '<@>'", "a c").to_string()));
    assert!(!recorded.is_recorded_as(&format!("{recorded} -g")));
}

#[test]
fn the_cause_is_found_in_each_tools_output() {
    let frames = "    at f (a.js:1)\n".repeat(2 * 12);
    let traceback =
        "Traceback (most recent call last):\n  File \"r.py\", line 1, in <module>\n    import torch\n";
    let cases = [
        (format!("{traceback}ModuleNotFoundError: no torch\n"), "ModuleNotFoundError: no torch"),
        (format!("{traceback}KeyError: 1\n\nDuring handling:\n\n{traceback}Stop\nbye"), "Stop"),
        (format!("{traceback}AssertionError: \nNot equal\n x: 1"), "AssertionError: Not equal"),
        (
            "cc a.c\na.c:1:2: error: no\n  1 | x\nb.c:1: error: b\nmake: *** Error 1".into(),
            "a.c:1:2: error: no",
        ),
        (
            "thread 'main' panicked at a.rs:1:1:\noops\nnote: run with".into(),
            "thread 'main' panicked at a.rs:1:1: oops",
        ),
        (format!("a.js:1\n\nTypeError: no\n{frames}\nNode.js v20"), "TypeError: no"),
        ("max error: 0.1\nerrors: 0\ncp: no file\nmake: *** Error 1".into(), "cp: no file"),
        ("make: *** No rule to make target 'k'".into(), "make: *** No rule to make target 'k'"),
    ];
    for (output, expected) in cases {
        assert_eq!(cause(&output).as_deref(), Some(expected));
        assert_eq!(cause(&tail(&output)).as_deref(), Some(expected));
    }
    assert_eq!(cause(" \n"), None);
}

#[test]
fn a_command_that_prints_without_end_does_not_fill_the_disk() {
    // The command ends once it sees that the file which it prints to has been emptied.
    let line = "head -c 70M /dev/zero; while [ $(stat -Lc %s /proc/$$/fd/2) -ge 73400320 ]; do :; done; echo; echo done";
    let ended =
        run(&mut command(line, "/".as_ref()), Duration::from_secs(120), &AtomicBool::new(false)).unwrap();
    assert!(ended.status.is_some_and(|status| status.success()) && ended.output.ends_with("\ndone\n"));
}
