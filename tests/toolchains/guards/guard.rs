//! Refuses shell commands that use sudo, counts the lines that `cat` prints, and caps refunds.

use modhost::{answer, deny, json, log, Api, Error, Next, Outcome, Value};

modhost::hooks! {
    declare {"calls": ["store.get", "store.set"]};
    on "tool.call" {"tool": "Bash"} => guard;
    on "tool.call" {"tool": "Refund"} => refund, catch failed;
    on "tool.call" {
        "tool": ["Read", "Write", "Edit", "MultiEdit", "NotebookRead", "NotebookEdit", "Glob", "Grep"]
    } => mark;
}

async fn guard(_api: Api, e: Value, next: Next) -> Outcome {
    let command = e["command"].as_str().unwrap();
    assert!(!command.is_empty(), "a command is needed");
    if command.split_whitespace().any(|word| word == "sudo") {
        log!("refused: {command}");
        return deny("Run it without sudo.");
    }
    if !command.starts_with("cat ") {
        return next.pass();
    }
    let mut result = next.run().await?;
    let lines = result["result"].as_str().unwrap_or("").matches('\n').count();
    result["context"] = json!([format!("{lines} lines")]);
    answer(result)
}

async fn refund(api: Api, e: Value, next: Next) -> Outcome {
    let amount = e["amount"].as_f64().ok_or(Error::new("the amount is no number"))?;
    let paid = api.call("store.get", json!(["paid"])).await?.as_f64().unwrap_or(0.0);
    if paid + amount > api.options()["cap"].as_f64().unwrap() {
        return deny("Over the cap.");
    }
    api.call("store.set", json!(["paid", paid + amount])).await?;
    next.pass()
}

async fn failed(_api: Api, _e: Value, next: Next) -> Outcome {
    answer(json!({ "deny": next.context["error"]["message"] }))
}

async fn mark(_api: Api, mut e: Value, next: Next) -> Outcome {
    e["checked"] = true.into();
    if e["tool"] == "Read" {
        return answer(next.run_with(&e).await?);
    }
    next.rewrite(e)
}
