//! The page, as a person uses it.

use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::common::{Place, Run, Running, World, eventually, fetched, find_program};

/// A console, and a browser that shows it.
struct Page {
    ui: Running,
    browser: Option<Running>,
}

impl Page {
    fn open(world: &World) -> Self {
        let ui = world.command("sh").args(["-c", "exec toprope ui >../link"]).start();
        eventually("the console listens", || world.exists("../link") && world.read("../link").contains("Keep"));
        let mut node = Command::new("node");
        node.arg(crate::own("browser.mjs")).arg(fetched("playwright/node_modules/playwright-core"));
        let browser = node.arg(find_program("chromium").expect("chromium is installed")).stdin(Stdio::piped()).start();
        let mut page = Self { ui, browser: Some(browser.patient()) };
        let link = world.read("../link").split_whitespace().find(|word| word.starts_with("http")).unwrap().to_owned();
        page.act(&format!("await page.goto('{link}'); await see('#link', 'live'); assert(!page.url().includes('#'))"));
        page
    }

    #[track_caller]
    fn act(&mut self, script: &str) {
        let browser = self.browser.as_mut().unwrap();
        browser.send(&format!("{}\n", script.replace('\n', " ")));
        browser.expect("done\n");
    }
}

impl Drop for Page {
    /// Killing the driver would leave Chromium's profile behind.
    fn drop(&mut self) {
        self.browser.take().map(Running::finish);
    }
}

fn call(world: &World, turn: &str, line: &str) -> Command {
    world.toprope(&["run", "--actor", "claude-code", "--session", "fix-login", "--turn", turn, "-c", line])
}

#[test]
fn a_person_approves_denies_and_revokes() {
    let world = World::with_repository(Place::Home);
    world.write(world.outside.join("note"), "the note\n");
    let ask = || call(&world, "1", "cat ../outside/note");
    ask().finish().exits(126);
    let mut page = Page::open(&world);
    page.act(
        "await see('.card.left', 'cat ../outside/note'); await click('Allow one retry'); await see('#inbox-empty')",
    );
    ask().finish().ok();

    let denied = ask().start();
    page.act("await see('.card.waiting', /claude-code.*ws.*outside.note.*changes nothing/s); await click('Deny')");
    denied.finish().exits(126).says(&["denied at the prompt"]);
    for word in ["Allow once", "Always"] {
        page.act("await see('#inbox-empty')");
        let allowed = ask().start();
        page.act(&format!("await click('{word}')"));
        assert_eq!(allowed.finish().ok().stdout, "the note\n");
    }
    ask().finish().ok();
    page.act("await page.click('#to-grants'); await see('.grant', 'outside/note'); await shot('grants')");
    page.act("await click('Revoke'); await see('#grants-empty'); await page.click('#to-inbox')");

    world.jailed(&[], "echo 'make lint' >.git/hooks/pre-commit").finish().ok();
    page.act("await see('.card.held .added', 'make lint'); await shot('held')");
    assert!(!world.exists(".git/hooks/pre-commit"));
    page.act("await click('Apply these changes'); await see('#inbox-empty')");
    assert_eq!(world.read(".git/hooks/pre-commit"), "make lint\n");

    world.write(world.config.join("policy.toml"), "[host_commands.up]\nargv = ['echo', 'up']\nreads = ['deploy']");
    world.write("deploy/a", "++ b/other\n");
    let uncontained = call(&world, "1", "echo up").start();
    page.act(
        "await see('.card.waiting .caveat', 'UNCONTAINED'); await see('.card .hunk', '+++ b/deploy/a');
         await see('.card .added', '+++ b/other'); await click('Deny'); await see('#inbox-empty')",
    );
    uncontained.finish().exits(126);

    let orphan = ask().start();
    page.act("await see('.card.waiting')");
    page.ui.signal(Signal::KILL);
    orphan.finish().exits(126);
    page.act("await see('#trouble', 'has stopped')");
}

#[test]
fn a_person_reads_a_diff_and_undoes() {
    let world = World::with_repository(Place::Home);
    let before = "def check(user, password):\n    if password == user.password:\n        return session(user)\n";
    world.write("src/login.py", before);
    world.write_program("scripts/clean.sh", "#!/bin/sh\ntouch ../outside/cache\n");
    call(&world, "1", "grep -rn password src").finish().ok();
    call(&world, "1", "sudo make install").finish().exits(126);
    call(&world, "1", "scripts/clean.sh").finish().exits(1);
    world
        .toprope(&["run", "--actor", "codex", "--session", "release-notes", "-c", "git log --oneline >NOTES.md"])
        .finish()
        .ok();
    call(&world, "2", "sed -i 's/password == user.password/user.verify(password)/' src/login.py").finish().ok();
    let after = world.read("src/login.py");
    let mut page = Page::open(&world);
    let push = call(&world, "2", "git push https://git.example.test/app.git main").start();
    page.act(
        "await see('.card.waiting', 'cannot be undone'); await open('sed -i'); await see('.detail', 'mode:auto');
         await see('.removed', 'password == user.password'); await see('.added', 'user.verify(password)');
         await page.setViewportSize({width: 1180, height: 900}); await shot('light');
         const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor), light = await ground();
         await page.emulateMedia({colorScheme: 'dark'}); assert.notEqual(await ground(), light); await shot('dark');
         await page.click('#theme'); assert.equal(await ground(), light);
         await page.setViewportSize({width: 420, height: 900}); await shot('narrow');
         await page.setViewportSize({width: 1180, height: 800}); await click('Deny')",
    );
    push.finish().exits(126);

    page.act("await click('Undo this call'); await see('dialog .added'); await click('Cancel')");
    assert_eq!(world.read("src/login.py"), after);
    page.act("await click('Undo this call'); await click('Undo'); await see('#toast', 'Undone: 1 restored')");
    assert_eq!(world.read("src/login.py"), before);
    page.act("await click('Redo'); await see('#toast', 'Redone')");
    assert_eq!(world.read("src/login.py"), after);

    call(&world, "3", "echo new >added.txt").finish().ok();
    world.write("src/login.py", "mine\n");
    page.act(
        "await page.locator('.session', {hasText: 'fix-login'}).click(); await see('h2', 'Turn 3');
         await open('scripts/clean.sh'); await see('.detail', 'jail.outside'); await shot('session');
         await click('Undo this session'); await click('Undo'); await see('dialog', /Changed since.*login.py/s);
         await shot('conflict'); await click('Leave them, undo the rest'); await click('Close'); await see('#toast', '1 removed')",
    );
    assert!(world.read("src/login.py") == "mine\n" && !world.exists("added.txt") && world.exists("NOTES.md"));
}

#[test]
fn markup_and_escapes_show_as_text_and_connections_are_listed() {
    let world = World::new(Place::Home);
    let text = "<img src=x onerror=alert(1)>\x1b[2J\u{202e}";
    let run = |options: &[&str], line: &str| {
        world.toprope(&["run", "--actor", text, "--session", text]).args(options).args(["-c", line]).start()
    };
    run(&[], &format!("echo '{text}' >'{text}'")).finish().ok();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    world.write_program("dial", format!("#!/bin/bash\nexec 3<>/dev/tcp/127.0.0.1/{port}; echo hi >&3\n"));
    run(&["--host-port", &port], "./dial").finish().ok();
    let mut page = Page::open(&world);
    let asked = run(&[], &format!("cat '../outside/{text}'"));
    page.act(&format!(
        "await open('./dial'); await see('.detail', /localhost:{port} 1 opened/); await see('.took', /[0-9] m?s/)"
    ));
    page.act(
        r"const text = '<img src=x onerror=alert(1)>\\u{1b}[2J\\u{202e}'; await open('echo');
          for (const place of ['.card header', '.card pre', '.card li', '.session', '.request', '.file summary', '.added']) await see(place, text);
          assert.equal(await page.locator('img').count(), 1); assert(!/[\x1b\u202e]/.test(await page.textContent('body')));
          await shot('text'); await click('Deny')",
    );
    asked.finish().exits(126);
    page.act("await page.evaluate(() => sessionStorage.clear()); await page.reload(); await see('#trouble', 'Open the link')");
}
