//! `unwal completions` and `unwal manual`, which are made from the same definitions as `--help`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

pub(crate) fn print_completions(mut command: Command, shell: Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "unwal", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub(crate) fn write_pages(command: Command, folder: &Path) -> anyhow::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    std::fs::create_dir_all(folder)
        .and_then(|()| write_tree(&command, folder))
        .with_context(|| format!("cannot write manual pages to {}", folder.display()))
}

fn write_tree(command: &Command, folder: &Path) -> io::Result<()> {
    let manual = Man::new(command.clone()).source(concat!("unwal ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    manual.render(&mut page)?;
    // The generator has one heading for whatever follows the options.
    let page = String::from_utf8_lossy(&page)
        .replace(".SH EXTRA\nExamples:\n", ".SH EXAMPLES\n")
        .replace(".SH EXTRA\nExample:\n", ".SH EXAMPLES\n");
    std::fs::write(folder.join(manual.get_filename()), page)?;
    command.get_subcommands().try_for_each(|command| write_tree(command, folder))
}
