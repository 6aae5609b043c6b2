//! The example of a user's own plugin.

#[path = "../../examples/own_plugin.rs"]
#[allow(dead_code, reason = "its `main` is not called")]
mod example;

#[test]
fn the_example_prints_the_changes_of_the_demo() {
    let mut text = Vec::new();
    example::decode_demo(&mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    let expected = [
        "+ orders id=1 item=kettle paid=f",
        "+ orders id=2 item=teapot paid=f",
        "~ orders id=1 item=kettle paid=t note=gift",
        "- orders id=2",
    ];
    assert_eq!(text.lines().filter(|line| line.contains("orders")).collect::<Vec<_>>(), expected);
}
