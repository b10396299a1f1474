//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\`.

/// Takes at most the product of the two lengths in steps.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let (mut pattern, mut text) = (pattern, text);
    // Only the latest star ever needs to take more: what came before it has matched already.
    let mut after_star: Option<(&[u8], &[u8])> = None;
    while let [byte, rest_of_text @ ..] = text {
        if let [b'*', rest @ ..] = pattern {
            if !rest.iter().any(|byte| matches!(byte, b'*' | b'?' | b'[' | b'\\')) {
                return rest.len() <= text.len() && rest.iter().rev().zip(text.iter().rev()).all(|(a, b)| a == b);
            }
            pattern = rest;
            after_star = Some((rest, rest_of_text));
        } else if let Some(rest) = match_one(pattern, *byte) {
            (pattern, text) = (rest, rest_of_text);
        } else if let Some(resumed) = after_star {
            (pattern, text) = resumed;
            after_star = Some((pattern, text.get(1..).unwrap_or_default()));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of the pattern, if its first element matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_member, rest) = match_class(class, byte);
            (!is_member, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_match.then_some(rest)
}

/// A class that is never closed runs to the end of the pattern.
fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (low, high, rest) = match class {
            [] => return (is_member, class),
            [b']', rest @ ..] => return (is_member, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        is_member |= (*low..=*high).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn follows_the_documented_syntax() {
        let cases = [
            ("h?llo", "hello", true),
            ("h*llo", "hllo", true),
            ("h*llo", "hellollo", true),
            ("h*llo", "hellox", false),
            ("h[ae]llo", "hillo", false),
            ("h[^e]llo", "hallo", true),
            ("h[z-a]llo", "hbllo", true),
            (r"h\*", "h*", true),
            (r"h\*", "hx", false),
            ("[ab", "b", true),
            ("a**", "a", true),
            ("ab*bc", "abc", false),
            ("*a*bc", "abcabc", true),
            ("", "a", false),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn many_stars_do_not_multiply_the_work() {
        assert!(!matches(("a*".repeat(500) + "b").as_bytes(), &[b'a'; 5000]));
    }
}
