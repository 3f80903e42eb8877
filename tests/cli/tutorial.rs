//! Follows docs/tutorial.md: writes its files, makes its edits, runs its commands and finds its output.

use crate::common::{Folder, root};

fn follow(with_gpu: bool) {
    let (page, folder) = (std::fs::read_to_string(root().join("docs/tutorial.md")).unwrap(), Folder::new());
    let (mut file, mut said, mut commands) = ("", None, 0);
    let parts: Vec<_> = page.split("```").collect();
    for [prose, block] in parts.as_chunks().0 {
        file =
            prose.trim_end().strip_suffix("`:").and_then(|before| before.rsplit('`').next()).unwrap_or(file);
        let (kind, text) = block.split_once('\n').unwrap();
        let side = |without| {
            text.split_inclusive('\n')
                .filter(|line| !line.starts_with(without))
                .map(|line| &line[1..])
                .collect::<String>()
        };
        let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        match kind {
            "cpp" | "yaml" => _ = folder.write(file, text),
            "diff" => _ = folder.replace(file, &side('+'), &side('-')),
            "sh" if text.contains("--device cuda") => {
                // Times differ from run to run.
                said = None;
                if with_gpu {
                    folder
                        .klab(&text.split_whitespace().skip(1).collect::<Vec<_>>())
                        .exits(0)
                        .says("faster than naive");
                }
            }
            "sh" => {
                let output = folder.klab(&text.split_whitespace().skip(1).collect::<Vec<_>>());
                (said, commands) = (Some(words(&(output.stdout + &output.stderr))), commands + 1);
            }
            _ => text.lines().for_each(|line| {
                assert!(said.as_ref().is_none_or(|said| said.contains(&words(line))), "{line}\n{said:?}")
            }),
        }
    }
    assert_eq!(commands, 6);
}

#[test]
#[ignore = "needs NVRTC 13.0"]
fn the_tutorial_says_what_happens() {
    follow(false);
}

#[test]
#[ignore = "needs an NVIDIA GPU and NVRTC 13.0"]
fn the_tutorial_ends_faster_on_a_gpu() {
    follow(true);
}
