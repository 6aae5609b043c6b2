//! Folders as `.tar.zst` files. The `zstd` program compresses them; reading needs only Rust.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::process::Command;

use ruzstd::decoding::StreamingDecoder;
use tar::{Archive, Builder, HeaderMode};

use crate::files::{self, OrPanic};
use crate::process::run;

pub(crate) fn pack(folder: &Path, target: &Path) {
    let scratch = files::scratch();
    let plain = scratch.path().join("plain.tar");
    let mut builder = Builder::new(File::create(&plain).or_panic(&plain));
    // Leaves out this machine's users and times.
    builder.mode(HeaderMode::Deterministic);
    builder.sparse(false);
    builder.append_dir_all(".", folder).or_panic(folder);
    builder.finish().or_panic(&plain);
    run(Command::new("zstd").args(["-19", "--quiet", "--force", "-o"]).arg(target).arg(&plain));
}

pub(crate) fn unpack(source: &Path, folder: &Path) {
    let file = BufReader::new(File::open(source).or_panic(source));
    Archive::new(StreamingDecoder::new(file).or_panic(source)).unpack(folder).or_panic(source);
}
