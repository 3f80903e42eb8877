//! Makes the rows of the shown listing: at once for plain text, and in the background for SASS or a diff.

use super::builds::{Build, texts};
use super::listing::{self, Content, Kind};
use crate::blob::Blob;
use crate::gpu::Gpu;
use crate::kernel::{self, Artifact, Entry};
use crate::report::diagnostics::all_messages;
use crate::text::base_name;
use crate::tui::app::App;

const NO_EARLIER_BUILD: &str = "No earlier build differs.";

/// Everything needed to make one listing's rows, owned so that another thread can do it.
struct ContentRequest {
    name: String,
    /// The entry to disassemble and its GPU, if the listing is SASS.
    sass: Option<(Entry, Gpu)>,
    build: Option<Build>,
    /// The file as it is on disk, if an error or the profile points into it.
    on_disk: Option<Blob>,
    diff: bool,
}

/// Starts making the shown listing's rows, unless that has been done.
pub fn request_rows(app: &mut App) {
    let code = &mut app.panes.code;
    let Some(listing) = code.listings.get_mut(code.shown) else { return };
    if !matches!(listing.content, Content::NotRequested) {
        return;
    }
    let selection = if listing.kind == Kind::Sass { app.results.planned() } else { None };
    let request = ContentRequest {
        name: listing.name.clone(),
        sass: selection.and_then(|selection| {
            Some((selection.step()?.entry()?.clone(), selection.report.device.clone()?.gpu))
        }),
        build: code.builds.get(code.listed).cloned(),
        on_disk: code.from_disk.get(&listing.name).cloned(),
        diff: code.diff,
    };
    if request.sass.is_none() && !request.diff {
        listing.content = request.content().unwrap_or_else(Content::Note);
        return;
    }
    listing.content = Content::Note("Working…".into());
    let generation = code.generation;
    let position = code.shown;
    app.in_background(
        move || request.content(),
        move |app, content| {
            let code = &mut app.panes.code;
            if code.generation == generation
                && let Some(listing) = code.listings.get_mut(position)
            {
                listing.content = content.unwrap_or_else(Content::Note);
            }
        },
    );
}

impl ContentRequest {
    /// Returns the listing's rows, or a note on why there are none.
    fn content(&self) -> Result<Content, String> {
        let built = self.text_in(self.build.as_ref().map(|build| &*build.current));
        let new = match &self.on_disk {
            Some(text) => text.clone(),
            None => built.clone()?,
        };
        if !self.diff {
            return Ok(listing::whole(&new));
        }
        let old = match built {
            // A text that failed to build is compared with the last that built.
            Ok(built) if built.id() != new.id() => built,
            _ => self.text_in(self.build.as_ref().and_then(|build| build.previous.as_deref()))?,
        };
        if old.id() == new.id() {
            return Err("The same as in the last build.".into());
        }
        Ok(listing::difference(&old, &new))
    }

    /// Returns the listing's text as it is in an artifact.
    fn text_in(&self, artifact: Option<&Artifact>) -> Result<Blob, String> {
        let artifact = artifact.ok_or(NO_EARLIER_BUILD)?;
        match &self.sass {
            Some((entry, gpu)) => kernel::disassemble(artifact, entry, gpu)
                .map(|sass| Blob::new(sass.lines().map(compact_sass_line).collect::<String>()))
                .map_err(|failure| all_messages(&failure)),
            None => {
                Ok(texts(artifact).find(|text| text.name == self.name).ok_or(NO_EARLIER_BUILD)?.text.clone())
            }
        }
    }
}

/// Shortens a line of disassembly: its padding is removed, and a source marker is cut down to `// k.cu:7`.
fn compact_sass_line(line: &str) -> String {
    let marker = line.trim_start().strip_prefix("//## File \"").and_then(|rest| rest.split_once("\", line "));
    match marker {
        Some((path, line)) => {
            let file = base_name(path);
            let line = line.split(' ').next().unwrap_or(line);
            format!("// {file}:{line}\n")
        }
        None => line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n",
    }
}

#[cfg(test)]
mod tests {
    use super::compact_sass_line;

    #[test]
    fn sass_fits_a_pane() {
        assert_eq!(
            compact_sass_line("//## File \"/a b/k.cu\", line 7 inlined at \"/k.h\", line 2"),
            "// k.cu:7\n"
        );
        assert_eq!(compact_sass_line("/*0070*/               @P0 EXIT ;"), "/*0070*/ @P0 EXIT ;\n");
    }
}
