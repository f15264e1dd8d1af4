//! The options of Trino's clients that the engine does not apply.

use super::Rule::{Harmless, Only, Unsupported};
use super::Rules;

pub(crate) const RULES: &Rules = &[
    (
        Harmless,
        "assumeLiteralNamesInMetadataCallsForNonConformingClients
         assumeLiteralUnderscoreInMetadataCallsForNonConformingClients
         assumeNullCatalogMeansCurrentCatalog disableCompression encoding experimental_python_types
         explicitPrepare externalAuthenticationRedirectHandlers externalAuthenticationTimeout
         externalAuthenticationTokenCache httpLoggingLevel legacy_prepared_statements
         legacy_primitive_types SSLUseSystemTrustStore validateConnection",
    ),
    (
        Only {
            values: "false",
            alternative: "Give a token in accessToken, or set password_command in tercet.toml",
        },
        "externalAuthentication",
    ),
    (
        Unsupported("Use a password, a token in accessToken, or password_command in tercet.toml"),
        "KerberosConfigPath KerberosConstrainedDelegation KerberosCredentialCachePath
         KerberosDelegation KerberosKeytabPath KerberosPrincipal KerberosRemoteServiceName
         KerberosServicePrincipalPattern KerberosUseCanonicalHostname",
    ),
    (
        Only { values: "PEM", alternative: "Export the store as a PEM file" },
        "SSLKeyStoreType SSLTrustStoreType",
    ),
    (
        Unsupported(
            "Export the store as an unencrypted PEM file, and name it in SSLTrustStorePath or \
             SSLKeyStorePath",
        ),
        "SSLKeyStorePassword SSLTrustStorePassword",
    ),
    (
        Only { values: "false", alternative: "Name a PEM file in SSLKeyStorePath" },
        "SSLUseSystemKeyStore",
    ),
    (
        Unsupported(
            "Use the certificate's name as the host, or SSLVerification=CA with SSLTrustStorePath",
        ),
        "hostnameInCertificate",
    ),
    (
        Unsupported("Start a tunnel or a reverse proxy, and put its address in the URL"),
        "dnsResolver dnsResolverContext extraHeaders http_headers httpProxy socksProxy",
    ),
    (Unsupported("Use --timeout, or timeout in tercet.toml"), "request_timeout timeout"),
    (Unsupported("Qualify each function with its catalog and schema"), "path"),
];
