//! Tests how the commit and the repository are read from a CI job's variables.

use slipway_policy::record::SourceCommit;

fn of_ci(variables: &[(&str, &str)]) -> [Option<String>; 2] {
    let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    let SourceCommit { commit, repository } = SourceCommit::of_ci(variable);
    [commit, repository]
}

#[test]
fn a_ci_jobs_variables_name_the_commit_and_the_repository_without_its_login() {
    let both = |url: &str| [Some("abc".to_owned()), Some(url.to_owned())];
    let github = [
        ("GITHUB_SHA", "abc"),
        ("GITHUB_SERVER_URL", "https://git.example.com"),
        ("GITHUB_REPOSITORY", "team/web"),
    ];
    assert_eq!(of_ci(&github), both("https://git.example.com/team/web"));
    let jenkins = [("GIT_COMMIT", "abc"), ("GIT_URL", "https://ci:token@git.example.com/web.git")];
    assert_eq!(of_ci(&jenkins), both("https://git.example.com/web.git"));
    assert_eq!(of_ci(&github[..2]), [Some("abc".to_owned()), None]);
    assert_eq!(of_ci(&github[1..]), [None, None]);
}
