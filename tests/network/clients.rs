//! Real clients, with no settings of their own, through a tunnel (`b`) and through opened TLS (`a`).

use crate::common::{Run, fetched, find_program};
use crate::lab::{Lab, TOKEN, WITH_SECRET};

/// Runs `script` with `$URL` at each origin, and expects it to fetch `path` there.
fn fetches(lab: &Lab, script: &str, path: &str) {
    for (host, sent) in [("a.example.test", format!("Bearer {TOKEN}")), ("b.example.test", "nothing".into())] {
        lab.run("--secret token", &format!("URL=https://{host}\n{script}")).ok().quiet();
        assert!(lab.heard().contains(&format!("GET {host}{path} {sent}")), "{}", lab.heard());
    }
}

fn serve(lab: &Lab, path: &str, content: &str) {
    lab.world.write(lab.dir.join("www").join(path), content);
}

#[test]
fn node_and_npm() {
    let lab = Lab::new(WITH_SECRET);
    fetches(&lab, "node -e 'fetch(process.argv[1]).then((response) => response.text())' $URL/node", "/node");
    serve(&lab, "tiny", r#"{"name":"tiny","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"version":"1.0.0"}}}"#);
    fetches(&lab, "npm view --fetch-retries 0 --no-update-notifier --registry $URL tiny version | grep 1.0.0", "/tiny");
}

#[test]
fn an_authority_that_only_one_tools_variable_names_is_trusted_inside() {
    let lab = Lab::new(WITH_SECRET);
    let mut command = lab.jailed("--secret token", "node -e 'fetch(\"https://b.example.test\")'");
    assert!(!command.env_remove("SSL_CERT_FILE").finish().success());
    command.env("NODE_EXTRA_CA_CERTS", lab.dir.join("ca.pem")).finish().ok().quiet();
}

#[test]
fn pip_and_uv() {
    let lab = Lab::new(WITH_SECRET);
    lab.world.install(find_program("uv").unwrap_or_else(|| fetched("python/uv/bin/uv")), lab.world.root.join("bin/uv"));
    let wheel = "tiny-1-py3-none-any.whl";
    serve(&lab, "simple/tiny/index.html", &format!("<a href='/{wheel}'>{wheel}</a>"));
    serve(&lab, "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n");
    serve(&lab, "tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    serve(&lab, "tiny-1.dist-info/RECORD", "");
    lab.host(&format!("cd $LAB/www; python3 -m zipfile -c {wheel} tiny-1.dist-info")).finish().ok();
    for installer in ["python3 -m pip install --disable-pip-version-check --no-cache-dir", "uv pip install --no-cache"]
    {
        lab.world.write(lab.dir.join("log"), "");
        fetches(&lab, &format!("{installer} --target $(mktemp -d) -i $URL/simple tiny"), &format!("/{wheel}"));
    }
}

#[test]
fn cargo() {
    let mut lab = Lab::new(WITH_SECRET);
    lab.world.install_rust();
    serve(&lab, "config.json", r#"{"dl":"https://b.example.test"}"#);
    serve(
        &lab,
        "ti/ny/tiny",
        &format!(r#"{{"name":"tiny","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{:064}"}}"#, 0),
    );
    lab.world.write("src/lib.rs", "");
    lab.world.write("Cargo.toml", "package.name = 'app'\ndependencies.tiny = { version = '1', registry = 'lab' }");
    fetches(&lab, "CARGO_REGISTRIES_LAB_INDEX=sparse+$URL/ cargo generate-lockfile", "/ti/ny/tiny");
}

#[test]
fn go() {
    let lab = Lab::new(WITH_SECRET);
    lab.world.install(find_program("go").expect("go is needed"), lab.world.root.join("bin/go"));
    serve(&lab, "example.test/tiny/@v/v1.0.0.info", r#"{"Version":"v1.0.0"}"#);
    serve(&lab, "example.test/tiny/@v/v1.0.0.mod", "module example.test/tiny\n");
    let script = "GOROOT=/tmp GOMODCACHE=$(mktemp -d) GOFLAGS=-modcacherw GOSUMDB=off GOPROXY=$URL go list -m example.test/tiny@v1.0.0";
    fetches(&lab, script, "/example.test/tiny/@v/v1.0.0.info");
}

#[test]
fn a_jvm() {
    let lab = Lab::new(WITH_SECRET);
    let main = "public static void main(String[] a) throws Exception { new java.net.URL(a[0]).openStream().read(); }";
    lab.world.write("Fetch.java", format!("class Fetch {{ {main} }}"));
    fetches(&lab, "java Fetch.java $URL/jvm", "/jvm");
}

#[test]
fn git_clones_and_pushes_with_a_token_that_it_never_holds() {
    let lab = Lab::new(&format!("{WITH_SECRET}\nheader = 'basic'\nuser = 'x-access-token'"));
    lab.host("git init -q --bare $LAB/app.git").finish().ok();
    let script = "git clone https://a.example.test/app.git; cd app; git commit --allow-empty -m pushed
                  GIT_TRACE_CURL=1 git push origin HEAD:main; env";
    assert!(!lab.run("--net https://a.example.test", script).success());
    let outcome = lab.run("--secret token", script).ok();
    assert_eq!(lab.host("git -C $LAB/app.git log --format=%s main").finish().stdout, "pushed\n");
    assert!(!outcome.to_string().contains(TOKEN));
    lab.host("grep -r $SOURCE $HOME").finish().exits(1);
}
