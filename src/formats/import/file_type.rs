//! What a file is, by its content. Names say little: many of these files have no ending.

use std::fmt;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::Result;

use super::archive::Archive;

/// Enough to reach a tar archive's mark, and to tell text from other bytes.
const BYTES_READ: u64 = 512;

/// It prints as the end of the sentence "it is …".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    Folder,
    Hdf5,
    Parquet,
    /// Also known as Feather.
    Arrow,
    ArrowStream,
    Npz,
    /// One JSON value, or one on each line.
    Json,
    /// Any other text, such as CSV.
    Text,
    Gzip,
    Safetensors,
    /// The older form of `torch.save` is one too.
    Pickle,
    TorchZip,
    StableBaselines3,
    Onnx,
    /// No importer reads it. The text says what it is and, where one step helps, that step.
    Foreign(&'static str),
}

impl FileType {
    pub fn of(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder);
        }
        let mut file = fs_err::File::open(path)?;
        let mut start = Vec::new();
        file.by_ref().take(BYTES_READ).read_to_end(&mut start)?;
        if let [b'P', b'K', 3 | 5, 4 | 6, ..] = start[..] {
            let archive = Archive::open(BufReader::new(file))?;
            return Ok(Self::of_zip(&archive.names()));
        }
        Ok(Self::of_start(&start))
    }

    pub(super) fn of_start(start: &[u8]) -> Self {
        match start {
            [] => Self::Foreign("empty"),
            // The length of a safetensors header may start with any bytes, so this comes first.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Self::Safetensors,
            [0x80, 2..=5, ..] => Self::Pickle,
            // Field 1 of a protocol buffer, ONNX's IR version, and then one of its fields 2 to 8.
            [
                0x08,
                3..=31,
                0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42,
                ..,
            ] => Self::Onnx,
            _ if is_text(start) => Self::of_text(start),
            _ => Self::of_binary(start),
        }
    }

    fn of_binary(start: &[u8]) -> Self {
        for &(offset, mark, file_type) in MARKS {
            if start.get(offset..offset + mark.len()) == Some(mark) {
                return file_type;
            }
        }
        // A table may have any bytes in its cells, but not in its header.
        let first_line = start
            .split(|&byte| byte == b'\n')
            .next()
            .unwrap_or_default();
        if first_line.len() > 8 && is_text(first_line) {
            Self::Text
        } else {
            Self::Foreign("binary data of an unknown format")
        }
    }

    fn of_text(start: &[u8]) -> Self {
        let text = String::from_utf8_lossy(start).to_lowercase();
        let text = text.trim_start_matches('\u{feff}').trim_start();
        let starts_with = |marks: &[&str]| marks.iter().any(|mark| text.starts_with(mark));
        if starts_with(&["version https://git-lfs."]) {
            Self::Foreign("a Git LFS pointer, and not the file itself: run `git lfs pull`")
        } else if starts_with(&["/annex/objects/"]) {
            Self::Foreign("a git-annex pointer, and not the file itself: run `git annex get`")
        } else if starts_with(&["<"]) && (text.contains("<html") || text.contains("<!doctype html"))
        {
            Self::Foreign("an HTML page: download the file itself, and not the page that shows it")
        } else if starts_with(&["<"]) && text.contains("<mujoco") {
            Self::Foreign("an MJCF model: give it to a `task` stage")
        } else if starts_with(&["<?xml"]) {
            Self::Foreign("an XML document")
        } else if starts_with(&["%pdf-"]) {
            Self::Foreign("a PDF document")
        } else if starts_with(&["(dp0\n", "(dp1\n", "(lp0\n", "(lp1\n", "ccopy_reg\n"]) {
            Self::Foreign("a pickle of protocol 0: pickle it again with Python 3")
        } else if is_json(text) {
            Self::Json
        } else {
            Self::Text
        }
    }

    fn of_zip(members: &[String]) -> Self {
        let has = |name: &str| members.iter().any(|member| member == name);
        let has_ending = |ending: &str| members.iter().any(|member| member.ends_with(ending));
        if has("policy.pth") {
            Self::StableBaselines3
        } else if has("parameters") && has("parameter_list") {
            Self::Foreign("a model of Stable Baselines 2, the TensorFlow library")
        } else if has_ending("/constants.pkl") {
            Self::Foreign("a TorchScript program: save `actor.state_dict()` instead")
        } else if has_ending("/archive_format") || has("serialized_exported_program.json") {
            Self::Foreign("a program of `torch.export`: save `actor.state_dict()` instead")
        } else if has("data.pkl") || has_ending("/data.pkl") {
            Self::TorchZip
        } else if has_ending(".npy") {
            Self::Npz
        } else if has("model.weights.h5") {
            Self::Foreign("a Keras model")
        } else if has("xl/workbook.xml") || has("content.xml") {
            Self::Foreign("a spreadsheet: save it as CSV")
        } else if has_ending("/policy.pth") {
            Self::Foreign(
                "a zip of a Stable-Baselines3 model's folder: zip the files without the folder",
            )
        } else {
            Self::Foreign("a zip archive of other files: unpack it first")
        }
    }
}

/// The binary formats that have fixed bytes at a fixed offset.
#[rustfmt::skip]
const MARKS: &[(usize, &[u8], FileType)] = &[
    (0, b"\x89HDF", FileType::Hdf5),
    (0, b"PAR1", FileType::Parquet),
    (0, b"ARROW1", FileType::Arrow),
    (0, b"\xff\xff\xff\xff", FileType::ArrowStream),
    (0, b"\x1f\x8b", FileType::Gzip),
    (0, b"\xff\xfe", FileType::Foreign("UTF-16 text: save it as UTF-8")),
    (0, b"\xfe\xff", FileType::Foreign("UTF-16 text: save it as UTF-8")),
    (0, b"\x28\xb5\x2f\xfd", FileType::Foreign("compressed with zstd: unpack it first")),
    (0, b"\xfd7zXZ", FileType::Foreign("compressed with xz: unpack it first")),
    (0, b"BZh", FileType::Foreign("compressed with bzip2: unpack it first")),
    (0, b"\x04\x22\x4d\x18", FileType::Foreign("compressed with LZ4: unpack it first")),
    (0, b"7z\xbc\xaf", FileType::Foreign("a 7z archive: unpack it first")),
    (0, b"Rar!", FileType::Foreign("a RAR archive: unpack it first")),
    (257, b"ustar", FileType::Foreign("a tar archive: unpack it first")),
    (0, b"\x93NUMPY", FileType::Foreign("one NumPy array, as `numpy.save` writes it")),
    (0, b"FEA1", FileType::Foreign("a Feather file of version 1")),
    (0, b"Obj\x01", FileType::Foreign("an Avro table")),
    (0, b"ORC", FileType::Foreign("an ORC table")),
    (0, b"SQLite format 3", FileType::Foreign("an SQLite database")),
    (8, b"DUCK", FileType::Foreign("a DuckDB database")),
    (0, b"MATLAB", FileType::Foreign("a MATLAB file")),
    (0, b"\xd0\xcf\x11\xe0", FileType::Foreign("an old Excel or Office file")),
    (0, b"\x89MCAP", FileType::Foreign("an MCAP recording")),
    (0, b"#ROSBAG", FileType::Foreign("a ROS bag")),
    (4, b"TFL3", FileType::Foreign("a TensorFlow Lite model")),
    (0, b"GGUF", FileType::Foreign("a GGUF model")),
    (0, b"%PDF-", FileType::Foreign("a PDF document")),
    (0, b"\x89PNG", FileType::Foreign("a PNG image")),
    (0, b"\xff\xd8\xff", FileType::Foreign("a JPEG image")),
    (4, b"ftyp", FileType::Foreign("an MP4 video")),
];

/// In UTF-8 or in any encoding of one byte a letter. The escape is allowed for, since logs may be coloured.
fn is_text(start: &[u8]) -> bool {
    let is_control = |byte: &u8| *byte < b' ' && !byte.is_ascii_whitespace() && *byte != 0x1b;
    !start.iter().any(is_control)
}

/// The first two signs tell JSON from a CSV header such as `[s],obs`.
fn is_json(text: &str) -> bool {
    let mut signs = text.chars().filter(|sign| !sign.is_whitespace());
    matches!(
        (signs.next(), signs.next()),
        (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | '[' | ']'))
    )
}

impl fmt::Display for FileType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Folder => "a folder",
            Self::Hdf5 => "an HDF5 file",
            Self::Parquet => "a Parquet table",
            Self::Arrow => "an Arrow table",
            Self::ArrowStream => "an Arrow stream",
            Self::Npz => "an NPZ file of NumPy arrays",
            Self::Json => "JSON",
            Self::Text => "plain text",
            Self::Gzip => "compressed with gzip: unpack it first",
            Self::Safetensors => "a safetensors file",
            Self::Pickle => "a pickle",
            Self::TorchZip => "a file of `torch.save`",
            Self::StableBaselines3 => "a Stable-Baselines3 model",
            Self::Onnx => "an ONNX model",
            Self::Foreign(description) => description,
        })
    }
}
