#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use toprope_audit::*;

const MOMENT: &str = "1970-01-01T00:00:01.500Z";

fn moment() -> Timestamp {
    Timestamp(UNIX_EPOCH + Duration::from_millis(1500))
}

fn call(id: &str) -> Call {
    Call { session_id: "s".into(), turn_id: "t".into(), tool_call_id: id.into(), tool_name: "bash".into() }
}

fn permission(id: &str, extra: Value) -> Record {
    let (mode, decision, reason) = ("auto".into(), "allow".into(), "line\nbreak".into());
    let extra = extra.as_object().unwrap().clone();
    Record::Permission(Permission { call: call(id), mode, decision, reason, created_at: moment(), extra })
}

fn filled(count: u64) -> (TempDir, Log, PathBuf) {
    let dir = tempdir().unwrap();
    let log = Log::open(dir.path()).unwrap();
    for seq in 1..=count {
        assert_eq!(log.append(&permission(&format!("call-{seq}"), json!({}))).unwrap(), seq);
    }
    let file = dir.path().join("audit/current.jsonl");
    (dir, log, file)
}

fn lines(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap().split_inclusive('\n').map(String::from).collect()
}

#[test]
fn records_keep_their_field_names_and_read_back() {
    let (dir, log, file) = filled(0);
    let tool = Record::Tool(Tool {
        call: call("c"),
        status: Status::Error,
        error_code: Some("timeout".into()),
        started_at: moment(),
        completed_at: moment(),
        duration_ms: 7,
        extra: Fields::new(),
    });
    let records = [permission("c", json!({"argv": ["ls"]})), tool];
    log.append(&records[0]).unwrap();
    log.append_synced(&records[1]).unwrap();

    let [first, second] = [0, 1].map(|at| serde_json::from_str::<Value>(&lines(&file)[at]).unwrap());
    let expected = json!({
        "type": "permission", "sessionId": "s", "turnId": "t", "toolCallId": "c", "toolName": "bash", "mode": "auto",
        "decision": "allow", "reason": "line\nbreak", "createdAt": MOMENT, "argv": ["ls"],
        "version": 1, "seq": 1, "prev": "0".repeat(64), "hash": second["prev"],
    });
    assert_eq!(first, expected);
    let expected = json!({
        "type": "tool", "sessionId": "s", "turnId": "t", "toolCallId": "c", "toolName": "bash", "status": "error",
        "errorCode": "timeout", "startedAt": MOMENT, "completedAt": MOMENT, "durationMs": 7,
        "version": 1, "seq": 2, "prev": first["hash"], "hash": second["hash"],
    });
    assert_eq!(second, expected);
    assert_eq!(log.records().unwrap().map(|stored| stored.unwrap().record).collect::<Vec<_>>(), records);

    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&dir.path().join("audit")), mode(&file)], [0o700, 0o600]);
}

#[test]
fn a_further_field_cannot_shadow_a_real_one() {
    let (_dir, log, _) = filled(0);
    for name in ["decision", "seq"] {
        assert!(matches!(log.append(&permission("c", json!({name: 1}))), Err(Error::ReservedField(_))));
    }
}

#[test]
fn verify_says_what_was_changed_and_where() {
    type Change = fn(&mut Vec<String>);
    let cases: [(Change, u64, FaultKind); 6] = [
        (|lines| lines[1] = lines[1].replace("allow", "deny"), 2, FaultKind::Edited),
        (|lines| lines[3] = lines[3].replace("allow", "deny"), 4, FaultKind::Edited),
        (|lines| drop(lines.remove(0)), 1, FaultKind::OutOfSequence { expected: 1, found: 2 }),
        (|lines| lines.swap(1, 2), 2, FaultKind::OutOfSequence { expected: 2, found: 3 }),
        (|lines| lines.insert(2, "{}\n".into()), 3, FaultKind::Malformed),
        (|lines| lines.truncate(2), 2, FaultKind::CutOff { missing: 2 }),
    ];
    for (change, line, kind) in cases {
        let (_dir, log, file) = filled(4);
        assert_eq!(
            log.verify().unwrap(),
            Verification { records: 4, pruned: 0, torn_bytes: 0, gaps: vec![], fault: None }
        );
        let mut content = lines(&file);
        change(&mut content);
        fs::write(&file, content.concat()).unwrap();
        assert_eq!(log.verify().unwrap().fault, Some(Fault { place: Place { file, line }, kind }));
        assert_eq!(log.append(&permission("later", json!({}))).unwrap(), 5);
        assert!(log.verify().unwrap().fault.is_some(), "appending hid the fault");
    }
}

#[test]
fn records_from_another_log_and_a_lost_head_are_found() {
    let (dir, log, file) = filled(2);
    let (_other_dir, other, other_file) = filled(0);
    for _ in 0..2 {
        other.append(&permission("forged", json!({}))).unwrap();
    }
    let fault = || log.verify().unwrap().fault.unwrap().kind;
    fs::write(&file, [lines(&file)[0].as_str(), &lines(&other_file)[1]].concat()).unwrap();
    assert_eq!(fault(), FaultKind::Unchained);
    fs::copy(other_file, file).unwrap();
    assert_eq!(fault(), FaultKind::Replaced);
    fs::remove_file(dir.path().join("audit/head")).unwrap();
    assert_eq!(fault(), FaultKind::NoHead);
}

#[test]
fn a_writer_may_die_at_any_byte() {
    let (dir, log, file) = filled(1);
    let head = dir.path().join("audit/head");
    let (old_head, start) = (fs::read(&head).unwrap(), fs::read(&file).unwrap().len());
    log.append(&permission("dying", json!({}))).unwrap();
    let whole = fs::read(&file).unwrap();
    for end in start + 1..=whole.len() {
        fs::write(&file, &whole[..end]).unwrap();
        fs::write(&head, &old_head).unwrap();
        assert_eq!(log.verify().unwrap().fault, None);
        assert_eq!(log.append(&permission("next", json!({}))).unwrap(), 3);
        assert_eq!(
            log.verify().unwrap(),
            Verification { records: 3, pruned: 0, torn_bytes: 0, gaps: vec![], fault: None }
        );
        match log.records().unwrap().nth(1).unwrap().unwrap().record {
            Record::Recovery(recovery) => assert_eq!(recovery.dropped_bytes as usize, end - start),
            _ => assert_eq!(end, whole.len()),
        }
    }
}

#[test]
fn many_writers_and_readers_share_a_rotating_log() {
    let (dir, log, _) = filled(0);
    let log = &log.with_segment_bytes(20_000);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(move || {
                for _ in 0..20 {
                    log.append(&permission("c", json!({}))).unwrap();
                }
                assert_eq!(log.verify().unwrap().fault, None);
            });
        }
    });
    assert!(log.records().unwrap().map(|stored| stored.unwrap().seq).eq(1..=320));
    assert!(fs::read_dir(dir.path().join("audit")).unwrap().count() > 4);
}

#[test]
fn a_damaged_line_does_not_hide_the_rest() {
    let (_dir, log, file) = filled(2);
    fs::write(&file, lines(&file).join("junk\n")).unwrap();
    assert_eq!(log.records().unwrap().map(|stored| stored.is_ok()).collect::<Vec<_>>(), [true, false, true]);
}
