//! Generates shell completions and the man page from the definitions of the commands.

use super::Cli;
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use std::io::{self, Write};

pub fn completions(shell: clap_complete::Shell) -> io::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "entitled", &mut script);
    io::stdout().write_all(&script)
}

/// Prints the man page, which has a section for each command.
pub fn man_page() -> io::Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let (page, out) = (Man::new(command.clone()), &mut io::stdout());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    command.get_subcommands().try_for_each(|command| section(command, out))
}

fn section(command: &Command, out: &mut impl Write) -> io::Result<()> {
    if command.has_subcommands() {
        return command.get_subcommands().try_for_each(|command| section(command, out));
    }
    let (page, mut text) = (Man::new(command.clone()), Vec::new());
    page.render_description_section(&mut text)?;
    page.render_synopsis_section(&mut text)?;
    page.render_options_section(&mut text)?;
    writeln!(out, ".SH \"{}\"", command.get_bin_name().unwrap_or_default().to_uppercase())?;
    let paragraphs = String::from_utf8_lossy(&text);
    paragraphs.lines().try_for_each(|line| writeln!(out, "{}", if line.starts_with(".SH") { ".PP" } else { line }))
}
