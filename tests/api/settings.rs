//! The binary's settings and subcommands.

use std::process::{Command, Output};

fn tallybox(folder: &tempfile::TempDir, variables: &[(&str, &str)], arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tallybox"));
    command.current_dir(folder).env_clear().env("TALLYBOX_LISTEN", "127.0.0.1:0").env("TALLYBOX_IMAGE_PULL", "never");
    command.envs(variables.iter().copied()).args(arguments).output().unwrap()
}

#[test]
fn a_bad_setting_stops_start_up_and_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for setting in [
        ("TALLYBOX_LISTEN", "0.0.0.0:0"),
        ("TALLYBOX_LISTEN", "nowhere"),
        ("TALLYBOX_POOL_SIZE", "-1"),
        ("TALLYBOX_MAX_RUNNING", "0"),
        ("TALLYBOX_BACKEND", "vm"),
        ("TALLYBOX_RETENTION", "soon"),
        ("TALLYBOX_STANDARD_LIMITS", "memory=1"),
        ("TALLYBOX_CORS_ORIGINS", "*"),
        ("TALLYBOX_EGRESS_ALLOW", "https://a.test/"),
        ("TALLYBOX_POLICY_DENY", "everything"),
        ("TALLYBOX_SECRET_KEY", "hunter2"),
        ("DATABASE_URL", "mysql://me:hunter2@db/x"),
        ("PYTHON_SANDBOX_DOCKER_HOST", "tcp://127.0.0.1:1"),
        ("DOCKER_HOST", "ssh://me@127.0.0.1:1"),
    ] {
        let output = tallybox(&folder, &[setting], &[]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && said.contains(setting.0) && !said.contains("hunter2"),
            "{setting:?}: {said}"
        );
    }
    let exposed = tallybox(&folder, &[("TALLYBOX_API_KEY", "k")], &["--backend=process", "--listen=0.0.0.0:0"]);
    assert!(String::from_utf8_lossy(&exposed.stderr).contains("loopback"));
}

#[test]
fn keys_are_made_listed_and_revoked_from_the_command_line_and_empty_settings_count_as_unset() {
    let folder = tempfile::tempdir().unwrap();
    let keys = |arguments: &[&str]| {
        let output =
            tallybox(&folder, &[("DATABASE_URL", ""), ("TALLYBOX_POOL_SIZE", "")], &[&["keys"], arguments].concat());
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(keys(&["create", "clinic"]).starts_with("tbk_"));
    let listed = keys(&["list"]);
    assert!(listed.contains("\tclinic\t"));
    keys(&["revoke", listed.split('\t').next().unwrap()]);
    assert_eq!(keys(&["list"]), "");
}

#[test]
fn every_setting_is_in_the_manual() {
    let help = String::from_utf8(tallybox(&tempfile::tempdir().unwrap(), &[], &["--help"]).stdout).unwrap();
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md")).unwrap();
    let names: Vec<_> =
        help.split("[env:").skip(1).filter_map(|rest| rest.trim_start().split(['=', ']']).next()).collect();
    let missing: Vec<_> = names.iter().filter(|name| !manual.contains(&format!("`{name}`"))).collect();
    assert!(names.len() > 30 && missing.is_empty(), "{missing:?}");
}
