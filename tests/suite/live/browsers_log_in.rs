use super::client::Answer;
use super::*;

const ELSEWHERE: &str = "Host: gpu7.example:9464";

/// The header that a browser would send from now on.
#[track_caller]
fn cookie_of(login: &Answer) -> String {
    assert_eq!(login.status, 303, "{}", login.text());
    format!("Cookie: theme=dünkel; {}; a=b", login.headers["set-cookie"].split(';').next().unwrap())
}

#[test]
fn a_token_in_the_address_is_swapped_for_a_cookie_and_leaves_the_address() {
    let profiler = listening().token("s3cret+/=").build().unwrap().1;
    let ask = |request: &str, headers: &[&str]| Client::of(&profiler).ask(request, headers, "");
    for (path, location) in [
        ("/?token=s3cret+/=", "./"),
        ("/?last=5m&token=s3cret%2B%2F%3D&a=%0d%0a", "./?last=5m&a=%0D%0A"),
        ("/report.txt?token=s3cret+/=&token=s3cret", "./report.txt"),
    ] {
        let login = ask(&format!("GET {path}"), &[ELSEWHERE]);
        assert_eq!(login.headers["location"], location);
        assert_eq!(login.headers["referrer-policy"], "no-referrer");
        assert!(!format!("{:?} {}", login.headers, login.text()).contains("s3cret"));
        assert_eq!(ask("GET /snapshot.json", &[ELSEWHERE, &cookie_of(&login)]).status, 200);
    }
    for wrong in ["", "s3cret", "s3cret+/=="] {
        let answer = ask(&format!("GET /report.txt?token={wrong}"), &[]);
        assert!(answer.status == 401 && !answer.headers.contains_key("set-cookie"));
        assert!(!answer.text().contains("s3cret"));
    }
}

#[test]
fn the_cookie_is_kept_from_scripts_and_other_sites_and_only_reads() {
    let profiler = listening().token(TOKEN).build().unwrap().1;
    let ask = |request: &str, headers: &[&str]| Client::of(&profiler).ask(request, headers, "{}");
    let login = format!("GET /?token={TOKEN}");
    let set_cookie = |headers: &[&str]| {
        let line = ask(&login, headers).headers["set-cookie"].clone();
        let (name, rest) = line.split_once('=').unwrap();
        let (value, attributes) = rest.split_once("; ").unwrap();
        [name, value, attributes].map(str::to_owned)
    };
    let [name, value, attributes] = set_cookie(&[ELSEWHERE]);
    assert_eq!([&name, &attributes], ["tracing_gpu_9464", "HttpOnly; SameSite=Lax"]);
    assert_eq!(set_cookie(&["Host: gpu7.example:9465"])[0], "tracing_gpu_9465");
    assert!(set_cookie(&["X-Forwarded-Proto: https"])[2].ends_with("; Secure"));

    for header in [format!("Cookie: {name}={value}"), format!("Authorization: Bearer {value}")] {
        assert_eq!(ask("POST /control", &[&header]).status, 401);
    }
    assert_eq!(ask(&format!("POST /control?token={TOKEN}"), &[]).status, 401);
    for wrong in ["", &value[1..], TOKEN] {
        assert_eq!(ask("GET /", &[&format!("Cookie: {name}={wrong}")]).status, 401);
    }
}

#[test]
fn a_login_holds_for_another_process_only_if_that_has_the_same_token() {
    let [first, same, other] =
        [TOKEN, TOKEN, "another"].map(|token| listening().token(token).build().unwrap().1);
    let cookie = cookie_of(&Client::of(&first).get(&format!("/?token={TOKEN}")));
    let status = |profiler| Client::of(profiler).ask("GET /", &[&cookie], "").status;
    assert_eq!([status(&same), status(&other)], [200, 401]);
}

#[test]
fn a_browser_with_no_token_gets_a_form() {
    let profiler = listening().token(TOKEN).build().unwrap().1;
    let (client, browser) = (Client::of(&profiler), "Accept: text/html,*/*;q=0.8");
    let form = client.ask("GET /?last=5m", &[browser], "");
    assert_eq!((form.status, &*form.headers["content-type"]), (401, "text/html; charset=utf-8"));
    assert!(form.is_whole() && form.text().contains(r#"name="token""#));
    assert!(!form.text().contains("That is not"));
    assert!(client.get("/").text().starts_with("this needs the process's token"));

    for body in ["", "token=wrong", "token=%ff"] {
        let again = client.ask("POST /", &[browser], body);
        assert!(again.status == 401 && again.text().contains("That is not this process's token"));
    }
    assert_eq!(client.ask("POST /", &[], &"x".repeat(17 << 10)).status, 413);
    let login = client.ask("POST /?last=5m&token=stale", &[browser], &format!("token=+{TOKEN}+"));
    assert_eq!(login.headers["location"], "./?last=5m");
    assert_eq!(client.ask("GET /", &[&cookie_of(&login)], "").status, 200);
}
