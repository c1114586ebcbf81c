//! Input past a limit is refused, and no input makes the analysis panic.

use toprope_shell::{MAX_BYTES, MAX_COMMANDS, MAX_DEPTH};

use crate::analyse;

#[test]
fn each_limit_is_named_and_input_below_it_is_understood() {
    let nest = |open: &str, close: &str, depth| format!("{}true{}", open.repeat(depth), close.repeat(depth));
    let document = |bytes| format!("cat <<'E'\n{}\nE", "a".repeat(bytes));
    for (within, beyond, reason) in [
        (document(MAX_BYTES - 20), document(MAX_BYTES), "longer"),
        ("true;".repeat(MAX_COMMANDS - 1), "true;".repeat(2 * MAX_COMMANDS), "commands"),
        (nest("{ ", "; }", MAX_DEPTH - 2), nest("{ ", "; }", MAX_DEPTH), "nested"),
        (nest("env ", "", MAX_DEPTH - 2), nest("env ", "", 10_000), "nested"),
        (format!("echo {}", "{a,b}".repeat(6)), format!("echo {}", "{a,b}".repeat(60)), "expands"),
        (format!("cp {}", "-t a b ".repeat(10)), format!("cp {}", "-t a b ".repeat(20_000)), "expands"),
        (format!("sqlite3{}", " a".repeat(10)), format!("sqlite3{}", " a".repeat(200_000)), "expands"),
        (format!("a=b;{}", "a=$a$a;".repeat(10)), format!("a=b;{}", "a=$a$a;".repeat(60)), "expands"),
    ] {
        assert_eq!(analyse(&within).not_understood(), None, "{reason}");
        assert_eq!(analyse(&beyond).is_too_deep(), reason == "nested");
        assert!(analyse(&beyond).not_understood().is_some_and(|found| found.contains(reason)), "{reason}");
    }
}

#[test]
fn deep_nesting_of_any_kind_is_not_understood() {
    for (open, close) in [
        ("echo $(", ")"),
        ("( ", " )"),
        ("echo ${a:-", "}"),
        ("echo \"$(", ")\""),
        ("eval ", ""),
        ("f() ", ""),
        ("a=(", ")"),
        ("if ", ""),
        ("find -exec ", ""),
        ("echo $((", "))"),
    ] {
        let line = format!("{}true{}", open.repeat(10_000), close.repeat(10_000));
        assert!(analyse(&line).not_understood().is_some(), "{open}");
    }
}

#[test]
fn long_chains_do_not_exhaust_the_stack() {
    for (start, link, end) in [
        ("", "time ", "rm a"),
        ("", "! ", "rm a"),
        ("rm a $((", "-(", "))"),
        ("[[ ", "! ", "a ]]; rm a"),
        ("rm a", "|a", ""),
        ("rm a ", "$(a)", ""),
    ] {
        let analysis = analyse(&format!("{start}{}{end}", link.repeat(100_000)));
        assert!(!analysis.is_read_only(), "{link}");
    }
}

#[test]
fn noise_always_yields_a_command() {
    let tokens: Vec<_> = "sed,awk,find,xargs,git,tar,curl,ssh,python3,psql,cp,env,export,for,in,do,done,-c,-e,-I,-exec,--,-,=,é,{},$,${,$(,$',(,),{,},[,],[[,]],',\",`,\\,\n,;,&,|,<,>,<<,~,*,@,:,/,..,a,s,1,#, , , , , , , , , , ".split(',').collect();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..30_000 {
        let start = format!("{} ", random.choice(&tokens[..14]).unwrap());
        let line = (0..random.u8(1..12)).fold(start, |line, _| line + random.choice(&tokens).unwrap());
        assert!(!analyse(&line).commands.is_empty(), "{line:?}");
    }
}
