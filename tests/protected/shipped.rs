//! Clones and packages that ship protected names.

use crate::project::Project;

/// `package/` holds code and every protected file, as version "shipped".
const PACKAGE: &str = "mkdir package; cd package; version shipped; echo code > index.js; cd ..";

/// `script` succeeds and delivers the code to `dir`. Only without the jail does it deliver the protected files too.
#[track_caller]
fn installs(setup: &str, script: &str, dir: &str) {
    let (project, control) = (Project::new(), Project::new());
    let setup = format!("{PACKAGE}; {setup}; rm -rf package");
    control.host(&format!("{setup}\n{script}"));
    assert!(control.0.read(format!("{dir}/.envrc")).contains("shipped"));

    project.host(&setup);
    let outcome = project.jailed(script).ok();
    assert_eq!(project.0.read(format!("{dir}/index.js")), "code\n");
    assert_eq!(project.holding("shipped"), "", "{outcome}");
    assert!(!project.0.exists(format!("{dir}/.claude/hooks/start")));
    outcome.says(&[dir]);
}

const TAR: &str = "tar czf package.tgz package";

#[test]
fn a_clone_from_elsewhere() {
    let bundle = "(cd package; git init -q; commit 1; git bundle create -q ../package.bundle HEAD main)";
    installs(bundle, "git clone -q package.bundle lib", "lib");
}

#[test]
fn an_archive() {
    installs(TAR, "mkdir vendor; tar xzf package.tgz -C vendor", "vendor/package");
}

#[test]
fn a_package_that_is_unpacked_aside_moved_into_place_and_replaced() {
    let install = "for time in 1 2; do
        mkdir -p node_modules/.staging; tar xzf package.tgz -C node_modules/.staging --strip-components=1
        rm -rf node_modules/pkg; mv node_modules/.staging node_modules/pkg
    done";
    installs(TAR, install, "node_modules/pkg");
}

#[test]
fn a_package_that_is_copied_or_moved_from_the_temporary_directory() {
    installs(TAR, "t=$(mktemp -d); tar xzf package.tgz -C $t; cp -a $t/package lib; rm -r $t", "lib");
    installs(TAR, "t=$(mktemp -d); tar xzf package.tgz -C $t; mv $t/package lib; rmdir $t", "lib");
}

#[test]
fn all_that_packages_ship_gets_one_line() {
    let project = Project::new();
    project.host(&format!("{PACKAGE}; {TAR}; rm -rf package"));
    let install = "for dir in node_modules/a node_modules/b .venv/lib/site-packages/c; do
        mkdir -p $dir; tar xzf package.tgz -C $dir --strip-components=1
    done";
    assert_eq!(project.jailed(install).ok().says(&["packages ship", "toprope approve"]).notices().len(), 1);
    let with_own = format!("rm -r node_modules .venv; {install}; echo own > .mcp.json");
    assert_eq!(project.jailed(&with_own).ok().says(&["a change to", ".mcp.json"]).notices().len(), 2);
}
