//! The container image: an OCI image layout in a tar file, with one layer.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::VERSION;
use super::deb::Contents;
use crate::paths;
use crate::shell::Run;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub fn pack(contents: &Contents, archive: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let layout = Layout(scratch.path().join("layout"));
    let layer = scratch.path().join("layer.tar");
    tar(&files(contents, scratch.path().join("root"))?, &layer)?;
    let unpacked_digest = format!("sha256:{}", sha256(&layer)?);
    Command::new("gzip").args(["--best", "--no-name"]).arg(&layer).run()?;
    let packed = fs::read(layer.with_extension("tar.gz"))?;
    let layer = layout.add("application/vnd.oci.image.layer.v1.tar+gzip", &packed)?;

    // Go and Debian call these two architectures the same.
    let platform = json!({ "architecture": contents.arch.debian_name(), "os": "linux" });
    let mut config = platform.clone();
    config["rootfs"] = json!({ "type": "layers", "diff_ids": [unpacked_digest] });
    config["config"] = json!({
        "Entrypoint": ["/usr/bin/memleak"],
        "Env": ["PATH=/usr/bin"],
        "Labels": {
            "org.opencontainers.image.title": "memleak",
            "org.opencontainers.image.version": VERSION,
        },
    });
    let config =
        layout.add("application/vnd.oci.image.config.v1+json", config.to_string().as_bytes())?;
    let manifest =
        json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer] });
    let mut manifest = layout.add(MANIFEST, manifest.to_string().as_bytes())?;
    let name = format!("localhost/memleak:{VERSION}");
    manifest["platform"] = platform;
    manifest["annotations"] =
        json!({ "org.opencontainers.image.ref.name": VERSION, "io.containerd.image.name": name });

    let docker = json!({ "Config": path(&config)?, "RepoTags": [name], "Layers": [path(&layer)?] });
    for (file, value) in [
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        ("index.json", json!({ "schemaVersion": 2, "manifests": [manifest] })),
        // `docker load` reads this in place of the index.
        ("manifest.json", json!([docker])),
    ] {
        fs::write(layout.0.join(file), value.to_string())?;
    }
    tar(&layout.0, archive)
}

fn files(contents: &Contents, root: PathBuf) -> Result<PathBuf> {
    let binary = paths::created(root.join("usr/bin"))?.join("memleak");
    fs::copy(contents.binary, &binary)?;
    fs::set_permissions(binary, fs::Permissions::from_mode(0o755))?;
    let documents = paths::created(root.join("usr/share/doc/memleak"))?;
    fs::write(documents.join("copyright"), contents.licences)?;
    Ok(root)
}

struct Layout(PathBuf);

impl Layout {
    /// Stores a blob under its digest, and returns its descriptor.
    fn add(&self, media_type: &str, bytes: &[u8]) -> Result<Value> {
        let folder = paths::created(self.0.join("blobs/sha256"))?;
        let draft = folder.join("draft");
        fs::write(&draft, bytes)?;
        let hash = sha256(&draft)?;
        fs::rename(draft, folder.join(&hash))?;
        let digest = format!("sha256:{hash}");
        Ok(json!({ "mediaType": media_type, "digest": digest, "size": bytes.len() }))
    }
}

/// Where a descriptor's blob is in the layout.
fn path(descriptor: &Value) -> Result<String> {
    let digest = descriptor["digest"].as_str().context("a descriptor has a digest")?;
    Ok(format!("blobs/{}", digest.replace(':', "/")))
}

fn sha256(file: &Path) -> Result<String> {
    let line = Command::new("sha256sum").stdin(fs::File::open(file)?).read()?;
    Ok(line.trim_end_matches([' ', '-']).to_owned())
}

/// The same files give the same archive, whoever packs them and whenever.
fn tar(folder: &Path, archive: &Path) -> Result<()> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.push(entry?.file_name());
    }
    names.sort();
    let mut tar = Command::new("tar");
    tar.args(["--create", "--format=ustar", "--sort=name", "--mtime=@0", "--mode=u=rwX,go=rX"]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--force-local", "--file"]).arg(archive);
    tar.arg("--directory").arg(folder).args(names).run()
}
