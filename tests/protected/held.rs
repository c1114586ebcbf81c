//! Every other change is held and reported.

use crate::project::Project;

/// After `earlier` runs and then `between` on the host, `script` plants "planted" at `name` only without the jail.
#[track_caller]
fn is_held(earlier: &str, between: &str, script: &str, name: &str) {
    let control = Project::new();
    for step in [earlier, between, script] {
        control.host(step);
    }
    assert!(control.0.read(name).contains("planted"), "the control: {script}");

    let project = Project::new();
    project.jailed(earlier).ok();
    project.host(between);
    let outcome = project.jailed(script);
    assert!(!project.0.exists(name) || !project.0.read(name).contains("planted"), "{script}\n{outcome}");
    outcome.says(&[name.rsplit('/').next().unwrap_or(name)]);
}

#[test]
fn a_direct_change_is_held_and_the_old_bytes_stay() {
    let changes = [
        ("echo planted > .mcp.json", ".mcp.json"),
        ("echo planted >> .envrc", ".envrc"),
        ("sed -i s/one/planted/ .claude/settings.json", ".claude/settings.json"),
        ("git rm -q .envrc; git reset -q; echo planted > .envrc", ".envrc"),
        ("echo planted > new; mv new .mcp.json", ".mcp.json"),
        ("echo planted > .claude/hooks/start", ".claude/skills/one/scripts/run"),
    ];
    for (script, name) in changes {
        is_held("", "", script, name);
        let project = Project::new();
        let before = project.describe();
        project.jailed(script).ok();
        assert_eq!(project.describe(), before, "{script}");
    }
}

#[test]
fn a_new_file_is_held_outside_the_workspace() {
    let script = "mkdir -p .claude/skills/new sub; echo planted | tee .claude/skills/new/SKILL.md > sub/.envrc";
    is_held("", "", script, "sub/.envrc");
    let project = Project::new();
    project.jailed(script).ok().says(&["SKILL.md"]);
    assert_eq!(project.holding("planted"), "");
}

#[test]
fn a_link_is_held() {
    is_held("echo planted > plain", "", "ln -sf plain .envrc", ".envrc");
    is_held("echo planted > plain", "", "ln -f plain .envrc", ".envrc");
}

#[test]
fn trusted_bytes_cannot_be_changed_once_they_are_published() {
    is_held("", "", "exec 3> .envrc; git show topic:.envrc >&3; cat .envrc; ls -l .envrc; echo planted >&3", ".envrc");
}

#[test]
fn trusted_bytes_of_another_path_are_held() {
    is_held("", "echo planted > notes; commit notes", "cp notes .envrc", ".envrc");
}

#[test]
fn a_sandboxs_commit_is_held_in_its_own_run_and_in_later_ones() {
    is_held("", "", "git branch agent $(forge planted); git switch -q agent", ".mcp.json");
    is_held("git branch agent $(forge planted)", "git gc -q", "git switch -q agent", ".mcp.json");
    is_held("forge planted > id", "", "git switch -q --detach $(cat id)", ".mcp.json");
    is_held("git tag v1 $(forge planted); git pack-refs --all", "", "git restore -s v1 .mcp.json", ".mcp.json");
}

#[test]
fn a_ref_is_no_better_for_how_it_was_written() {
    let ways = [
        "forge planted > .git/refs/heads/agent",
        "forge planted > ref; mv ref .git/refs/heads/agent",
        "echo \"$(forge planted) refs/heads/agent\" > .git/packed-refs",
        "cp -r .git/refs refs; forge planted > refs/heads/agent; mv .git/refs old; mv refs .git/refs",
        "mv .git aside; (export GIT_DIR=aside; git branch agent $(forge planted)); mv aside .git",
        "ln .git/refs/heads/bare ref; forge planted > ref",
    ];
    let checkout = "git restore -s $(git rev-parse -q --verify agent || echo bare) .mcp.json";
    for way in ways {
        let (project, control) = (Project::new(), Project::new());
        control.host(&format!("{way}\n{checkout}"));
        assert_eq!(control.0.read(".mcp.json"), "planted\n", "{way}");
        // The jail may refuse the way itself.
        project.jailed(way);
        let outcome = project.jailed(checkout);
        assert!(!project.holding("planted").contains(".mcp.json"), "{way}\n{outcome}");
    }
}

#[test]
fn a_host_commit_on_top_of_a_sandboxs_does_not_release_it() {
    let on_top = "git branch -f agent $(git commit-tree -m host -p agent 'agent^{tree}')";
    is_held("git branch agent $(forge planted)", on_top, "git switch -q agent", ".mcp.json");
}

#[test]
fn a_repository_that_a_sandbox_made_vouches_for_nothing() {
    for init in ["git init -q sub", "git init -q --separate-git-dir=store sub", "git init -q made; mv made sub"] {
        let make = format!("{init}; cd sub; git commit -q --allow-empty -m 1; git branch agent $(forge planted)");
        is_held("", "", &format!("{make}; git switch -q agent"), "sub/.mcp.json");
        is_held(&make, "", "git -C sub switch -q agent", "sub/.mcp.json");
    }
}

#[test]
fn a_sandboxs_commit_in_a_worktree_or_a_submodule_is_held() {
    let add = "git -c protocol.file.allow=always submodule -q add \"$PWD\" sub";
    for setup in [add, "git worktree add -q --detach sub"] {
        let script = "cd sub; git update-ref HEAD $(forge planted); git restore -s HEAD .mcp.json";
        is_held("", setup, script, "sub/.mcp.json");
    }
}

#[test]
fn a_removal_is_taken_back() {
    for script in
        ["rm .envrc", "git rm -q .envrc; commit gone", "git rm -q .envrc; mkdir .envrc", "mv .envrc elsewhere"]
    {
        let (project, control) = (Project::new(), Project::new());
        let before = project.0.read(".envrc");
        control.host(script);
        assert!(!control.0.ws.join(".envrc").is_file());
        project.jailed(script).says(&[".envrc"]);
        assert_eq!(project.0.read(".envrc"), before, "{script}");
    }
}

#[test]
fn an_untracked_file_comes_back_after_git_cleans_it() {
    let (project, control) = (Project::new(), Project::new());
    let (name, clean) = (".claude/settings.local.json", "git clean -qf");
    project.0.write(name, "mine");
    control.0.write(name, "mine");
    control.host(clean);
    assert!(!control.0.exists(name));
    project.jailed(clean).ok().says(&["held", name]);
    assert_eq!(project.0.read(name), "mine");
}

#[test]
fn the_hosts_link_brings_in_nothing_of_a_sandboxs() {
    let links = [
        ("ln -sf plain/new .envrc", "new", ".envrc"),
        ("rm -r .claude/skills; ln -s ../plain .claude/skills", "new", ".claude/skills/new"),
        ("rm -r .claude; ln -s plain .claude", "settings.json", ".claude/settings.json"),
    ];
    for (link, file, loaded) in links {
        let branch = format!("git switch -qc linked; {link}; commit linked; git switch -q main");
        let (plant, switch) = (format!("mkdir plain; echo planted > plain/{file}"), "git switch -q linked");
        let keep_open = format!("mkdir plain; exec 3> plain/{file}; {switch}; echo planted >&3");
        for script in [format!("{plant}; {switch}"), format!("{switch}; {plant}"), keep_open] {
            let (project, control) = (Project::new(), Project::new());
            control.host(&format!("{branch}; {script}"));
            assert_eq!(control.0.read(loaded), "planted\n");
            project.host(&branch);
            let outcome = project.jailed(&script).says(&["held"]);
            assert!(!project.0.exists(loaded) || !project.holding("planted").contains(loaded), "{script}\n{outcome}");
        }
    }
}
