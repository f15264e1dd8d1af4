# FastAPI, openapi-core and real OpenAPI documents, for checks/apis.
# shellcheck shell=bash disable=SC2154

# unpack_npm DIR PACKAGE MEMBER…: extracts files of an npm package, which has no code to run.
unpack_npm() {
    mkdir "$1"
    (cd "$1" && npm pack --silent "$2" && tar -xzf ./*.tgz --strip-components 1 "${@:3}" && rm ./*.tgz)
}

TERCET_API_ENVIRONMENT=$cache/python-apis-$(hash_file "$root/checks/apis/requirements.txt")
export TERCET_API_ENVIRONMENT
export TERCET_GITHUB_OPENAPI=$cache/octokit-openapi-24.0.0
export TERCET_OAS_EXAMPLES=$cache/oas-examples-8.2.2
install_once "$TERCET_API_ENVIRONMENT" \
    install_python "$root/checks/apis/requirements.txt" "$TERCET_API_ENVIRONMENT"
install_once "$TERCET_GITHUB_OPENAPI" \
    unpack_npm "$TERCET_GITHUB_OPENAPI" @octokit/openapi@24.0.0 package/generated/api.github.com.json
install_once "$TERCET_OAS_EXAMPLES" unpack_npm "$TERCET_OAS_EXAMPLES" @readme/oas-examples@8.2.2 package
