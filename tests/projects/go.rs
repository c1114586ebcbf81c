use std::process::Command;

use crate::common::{Run, World, find_program};
use crate::same_inside;

const TEST: &str = r#"package app
import ("os"; "testing"; "example.test/dep")
func TestAnswer(t *testing.T) {
    if os.WriteFile(t.TempDir()+"/f", nil, 0o600) != nil || dep.Answer != 42 { t.Fail() }
}"#;

#[test]
fn go_builds_from_its_warm_caches() {
    let go = find_program("go").expect("go is not on the search path");
    let root = Command::new(go).args(["env", "GOROOT"]).finish().ok().stdout;
    let set_up = |world: &mut World| {
        world.search.push("sdk/go/bin");
        world.mkdir(world.home.join("sdk"));
        // Distributions build their Go out of links.
        Command::new("cp").args(["-RL", root.trim()]).arg(world.home.join("sdk/go")).finish().ok();
        world.write(world.home.join(".netrc"), "machine h.test login me password hunter2\n");
        world.write("../outside/example.test/dep@v1.0.0/go.mod", "module example.test/dep\n");
        world.write("../outside/example.test/dep@v1.0.0/dep.go", "package dep\nconst Answer = 42\n");
        world.write("go.mod", "module app\ngo 1.19\n");
        world.write("app_test.go", TEST);
        world.host(
            r#"(cd ../outside; v=example.test/dep/@v; mkdir -p $v; cp example.test/dep@*/go.mod $v/v1.0.0.mod
                echo '{"Version": "v1.0.0"}' >$v/v1.0.0.info
                python3 -c 'import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], "w"); [*map(z.write, sys.argv[2:])]; z.close()' \
                    $v/v1.0.0.zip example.test/dep@*/*
                go env -w GOSUMDB=off GOPROXY=file://$PWD)
               go telemetry off 2>/dev/null || true
               go get example.test/dep@v1.0.0; go env -w GOPROXY=off"#,
        );
    };
    same_inside(set_up, "go test -v . && gofmt -w .", |line| line.strip_prefix("--- ")?.split(" (").next());
}
