//! Refuses shell commands that use sudo, counts the lines that `cat` prints, and caps refunds.

use modhost::{answer, deny, json, log, Api, Data, Error, Next, Outcome, Value};

modhost::hooks! {
    declare {"calls": ["store.get", "store.set"]};
    on "tool.call" {"tool": "Bash"} => guard;
    on "tool.call" {"tool": "Refund"} => refund, catch failed;
    on "tool.call" {"tool": "Query"} => inspect;
    on "tool.call" {
        "tool": ["Read", "Write", "Edit", "MultiEdit", "NotebookRead", "NotebookEdit", "Glob", "Grep"]
    } => mark;
}

async fn guard(_api: Api, e: Data, next: Next) -> Outcome {
    let command = e["command"].as_str().unwrap();
    assert!(!command.is_empty(), "a command is needed");
    if command.split_whitespace().any(|word| word == "sudo") {
        log!("refused: {command}");
        return deny("Run it without sudo.");
    }
    if !command.starts_with("cat ") {
        return next.pass();
    }
    let result = next.run().await?;
    let lines = result["result"].as_str().unwrap_or("").matches('\n').count();
    answer(result.with("context", json!([format!("{lines} lines")])))
}

async fn refund(api: Api, e: Data, next: Next) -> Outcome {
    let amount = e["amount"].as_f64().ok_or(Error::new("the amount is no number"))?;
    let paid = api.call("store.get", json!(["paid"])).await?.as_f64().unwrap_or(0.0);
    if paid + amount > api.options()["cap"].as_f64().unwrap() {
        return deny("Over the cap.");
    }
    api.call("store.set", json!(["paid", paid + amount])).await?;
    next.pass()
}

async fn failed(_api: Api, _e: Data, next: Next) -> Outcome {
    answer(json!({ "deny": next.context["error"]["message"] }))
}

async fn inspect(_api: Api, e: Data, next: Next) -> Outcome {
    let result = next.run().await?;
    if result["result"]["rows"].items().any(|row| row["name"] == "root") {
        return deny(format!("Not from {}.", &e["from"][0]));
    }
    answer(result)
}

async fn mark(_api: Api, e: Data, next: Next) -> Outcome {
    if e["tool"] == "Read" {
        let mut marked: Value = e.parse()?;
        marked["checked"] = true.into();
        return answer(next.run_with(marked).await?);
    }
    next.rewrite(e.with("checked", true))
}
