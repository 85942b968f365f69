//! Fetches MuJoCo's shared library and Gymnasium's task models from their makers' wheels.

use std::error::Error;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolKind};
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Archive = zip::ZipArchive<Cursor<Vec<u8>>>;

struct Wheel {
    folder: &'static str,
    name: &'static str,
    sha256: &'static str,
}

const MUJOCO_X86_64: Wheel = Wheel {
    folder: "90/b8/1d1ccbee32bf9ffc26fe2f62207c4bae173c8791ee0da437c821c12a5c26",
    name: "mujoco-3.17.0-cp311-cp311-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl",
    sha256: "d66928d86a2d1b601bbaa4dc11db50214d17d5301bb8afd84721313b67ff0874",
};
const MUJOCO_AARCH64: Wheel = Wheel {
    folder: "56/b5/9f50727831f48cb9605b6d9eff2d67d0c0b989796ee4eba306f4b24c09a9",
    name: "mujoco-3.17.0-cp311-cp311-manylinux_2_27_aarch64.manylinux_2_28_aarch64.whl",
    sha256: "91a70ed9979c383ff1f5c03f25cc2e1280a8254c1a8e558d5dd7f4184f01efc9",
};
const GYMNASIUM: Wheel = Wheel {
    folder: "38/4e/6a51be94ae8e9dc8eaddd6ea74a6dde754448c4c746b51a232681f81e41c",
    name: "gymnasium-1.4.0-py3-none-any.whl",
    sha256: "1cb947c59e7c72d8eabb2c2274c00cd20948e69f8452a9ef4092223be24fdf0e",
};

const LIBRARY: &str = "libmujoco.so.3.17.0";
const MODELS: [&str; 12] = [
    "ant",
    "half_cheetah",
    "hopper",
    "humanoid",
    "humanoidstandup",
    "inverted_double_pendulum",
    "inverted_pendulum",
    "pusher_v5",
    "reacher",
    "swimmer",
    "walker2d",
    "walker2d_v5",
];
/// A folder that already holds the wheels, for machines without a network.
const WHEEL_FOLDER: &str = "TRUSTBELL_WHEELS";

fn main() {
    if let Err(error) = fetch() {
        println!("cargo::error={error}");
    }
}

fn fetch() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed={WHEEL_FOLDER}");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target = env::var("TARGET")?;
    let mujoco = match target.as_str() {
        "x86_64-unknown-linux-gnu" => MUJOCO_X86_64,
        "aarch64-unknown-linux-gnu" => MUJOCO_AARCH64,
        _ => {
            return Err(format!(
                "trustbell needs Linux with glibc on x86-64 or AArch64, not {target}"
            )
            .into());
        }
    };
    let (mut mujoco, mut gymnasium) = (open(&mujoco)?, open(&GYMNASIUM)?);
    let library = read(&mut mujoco, &format!("mujoco/{LIBRARY}"))?;
    fs::write(out.join(LIBRARY), &library)?;
    for model in MODELS {
        let text = read(
            &mut gymnasium,
            &format!("gymnasium/envs/mujoco/assets/{model}.xml"),
        )?;
        fs::write(out.join(format!("{model}.xml")), text)?;
    }
    let licenses = [
        b"# Gymnasium's task models\n".to_vec(),
        read(&mut gymnasium, "gymnasium-1.4.0.dist-info/licenses/LICENSE")?,
        b"# MuJoCo\n".to_vec(),
        read(&mut mujoco, "mujoco-3.17.0.dist-info/licenses/LICENSE")?,
        read(
            &mut mujoco,
            "mujoco-3.17.0.dist-info/licenses/LICENSES_THIRD_PARTY.md",
        )?,
    ];
    fs::write(out.join("licenses.txt"), licenses.join(&b'\n'))?;

    let is_arm = target.starts_with("aarch64");
    if env::var_os("CARGO_FEATURE_CUDA").is_some() {
        write_stubs(&cuda_driver()?, "cu", &out, is_arm)?;
    }
    write_stubs(&library, "mj", &out, is_arm)
}

/// The toolkit's placeholder for the driver's library. The program is also told where the toolkit's libraries lie.
fn cuda_driver() -> Result<Vec<u8>> {
    println!("cargo::rerun-if-env-changed=CUDA_HOME");
    let home = env::var_os("CUDA_HOME").map_or("/usr/local/cuda".into(), PathBuf::from);
    let mut folders = ["lib64", "lib", "lib/x86_64-linux-gnu"]
        .iter()
        .map(|folder| home.join(folder));
    let folder = folders
        .find(|folder| folder.join("stubs/libcuda.so").is_file())
        .ok_or_else(|| {
            format!(
                "the `cuda` feature needs NVIDIA's toolkit, and {} is not one: set CUDA_HOME",
                home.display()
            )
        })?;
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", folder.display());
    Ok(fs::read(folder.join("stubs/libcuda.so"))?)
}

/// The program loads the library itself, so the linker gets a stub for each function. src/late.rs includes them.
fn write_stubs(library: &[u8], prefix: &str, out: &Path, is_arm: bool) -> Result<()> {
    let file = ElfFile64::<Endianness>::parse(library)?;
    let functions = file
        .dynamic_symbols()
        .filter(|symbol| symbol.is_definition() && symbol.kind() == SymbolKind::Text);
    let names: Vec<_> = functions
        .filter_map(|symbol| symbol.name().ok())
        .filter(|name| name.starts_with(prefix))
        .collect();
    let stubs = names.iter().enumerate().map(|(index, name)| {
        let slot = format!("{{addresses}}+{}", 8 * index);
        let jump = match is_arm {
            true => format!("adrp x16, {slot}\nldr x16, [x16, :lo12:{slot}]\nbr x16"),
            false => format!("jmp qword ptr [rip+{slot}]"),
        };
        format!(".globl {name}\n.hidden {name}\n.type {name}, %function\n{name}:\n{jump}\n")
    });
    fs::write(
        out.join(format!("{prefix}.s")),
        format!(".text\n.balign 4\n{}", stubs.collect::<String>()),
    )?;
    let list: String = names.iter().map(|name| format!("c{name:?},")).collect();
    Ok(fs::write(
        out.join(format!("{prefix}.rs")),
        format!("[{list}]"),
    )?)
}

fn open(wheel: &Wheel) -> Result<Archive> {
    let bytes = match env::var_os(WHEEL_FOLDER) {
        Some(folder) => fs::read(Path::new(&folder).join(wheel.name))
            .map_err(|error| format!("cannot read {} in ${WHEEL_FOLDER}: {error}", wheel.name))?,
        None => {
            let url = format!(
                "https://files.pythonhosted.org/packages/{}/{}",
                wheel.folder, wheel.name
            );
            download(&url).map_err(|error| {
                format!("cannot fetch {url}: {error}. Without a network, set {WHEEL_FOLDER} to a folder that holds it")
            })?
        }
    };
    let sha256: String = Sha256::digest(&bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    if sha256 != wheel.sha256 {
        return Err(format!("{} has SHA-256 {sha256}, not {}", wheel.name, wheel.sha256).into());
    }
    Ok(Archive::new(Cursor::new(bytes))?)
}

fn read(archive: &mut Archive, member: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    archive.by_name(member)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[expect(
    deprecated,
    reason = "ring builds in a fraction of the time, and the wheels are public and pinned"
)]
fn download(url: &str) -> Result<Vec<u8>> {
    // The system's certificates, so that the build works behind an institution's proxy.
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build();
    let agent = ureq::Agent::config_builder()
        .tls_config(tls)
        .build()
        .new_agent();
    Ok(agent
        .get(url)
        .call()?
        .body_mut()
        .with_config()
        .limit(1 << 28)
        .read_to_vec()?)
}
