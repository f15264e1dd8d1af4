//! The options of PostgreSQL's clients that the engine does not apply.

use super::Rule::{Harmless, Only, Unsupported};
use super::Rules;

/// Each option of libpq that an environment variable can supply, with that variable.
pub(crate) const VARIABLES: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("gssencmode", "PGGSSENCMODE"),
    ("hostaddr", "PGHOSTADDR"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("TimeZone", "PGTZ"),
];

pub(crate) const RULES: &Rules = &[
    // libpq
    (
        Harmless,
        "gssdelegation gsslib krbsrvname load_balance_hosts max_protocol_version sslcompression",
    ),
    (
        Only { values: "disable allow prefer", alternative: "Use sslmode=verify-full to encrypt" },
        "gssencmode",
    ),
    (Only { values: "3.0", alternative: "Remove it" }, "min_protocol_version"),
    (
        Only { values: "false 0 no off", alternative: "Queries need an ordinary connection" },
        "replication",
    ),
    (
        Unsupported("Write the service's host, port, user and database in the URL"),
        "service servicefile",
    ),
    (
        Unsupported(
            "Tercet checks no revocation list. Remove it, and name only a trusted authority in \
             sslrootcert",
        ),
        "sslcrl sslcrldir",
    ),
    (
        Unsupported("Remove it, and let only the server's user write to the socket's directory"),
        "requirepeer",
    ),
    (
        Unsupported(
            "Convert the client's certificate and key to unencrypted PEM files with openssl, and \
             name them in sslcert and sslkey",
        ),
        "sslidentity sslpassword sslpasswordcallback",
    ),
    (Unsupported("Tercet writes no TLS keys to a file. Remove it"), "sslkeylogfile"),
    (
        Unsupported("Use a password, or password_command in tercet.toml for a token"),
        "authenticationPluginClassName oauth_ca_file oauth_client_id oauth_client_secret
         oauth_issuer oauth_scope scram_client_key scram_server_key",
    ),
    // pgJDBC
    (
        Harmless,
        "adaptiveFetch adaptiveFetchMaximum adaptiveFetchMinimum allowEncodingChanges
         assumeMinServerVersion autosave binaryTransfer binaryTransferDisable binaryTransferEnable
         cancelSignalTimeout classLoaderStrategy cleanupSavepoints connectExecutor
         connectExecutorArg reWriteBatchedInsertsSize
         convertBooleanToNumeric databaseMetadataCacheFields databaseMetadataCacheFieldsMiB
         defaultRowFetchSize disableColumnSanitiser escapeSyntaxCallMode groupStartupParameters
         gssResponseTimeout gssUseDefaultCreds hideUnprivilegedObjects hostRecheckSeconds
         jaasApplicationName jaasLogin kerberosServerName loggerFile loggerLevel
         logServerErrorDetail logUnclosedConnections maxResultBuffer maxSendBufferSize
         pemKeyAlgorithm preferQueryMode preparedStatementCacheQueries
         preparedStatementCacheSizeMiB prepareThreshold protocolVersion quoteReturningIdentifiers
         readOnlyMode receiveBufferSize recvBufferSize reWriteBatchedInserts sendBufferSize
         sslResponseTimeout sspiServiceClass stringtype tcpNoDelay unknownLength useSpnego
         xmlFactoryFactory",
    ),
    (
        Only {
            values: "org.postgresql.ssl.LibPQFactory",
            alternative: "Write sslmode=require, without ssl=true, for NonValidatingFactory, and \
                          sslrootcert=system for DefaultJavaSSLFactory",
        },
        "sslfactory",
    ),
    (Unsupported("Use sslmode and sslrootcert"), "sslfactoryarg sslhostnameverifier"),
    (
        Unsupported("Start the provider's proxy or a tunnel, and put its address in the URL"),
        "cloudSqlInstance localSocketAddress socketFactory socketFactoryArg",
    ),
    // Amazon's JDBC wrapper
    (
        Unsupported("For IAM or Secrets Manager, set password_command in tercet.toml"),
        "iamExpiration iamHost iamRegion secretsManagerRegion secretsManagerSecretId
         wrapperPlugins",
    ),
    // Prisma, Supabase, node-postgres, Postgres.js, pgx and asyncpg
    (
        Harmless,
        "default_query_exec_mode description_cache_capacity fetch_types max_lifetime pgbouncer
         pool_mode prepare prepared_statement_cache_size supa uselibpqcompat workaround",
    ),
    (Unsupported("Use connection_limit"), "max"),
    (Unsupported("Use max_idle_connection_lifetime"), "idle_timeout"),
    // Server settings, which pgx sends as they are
    (
        Only { values: "on true", alternative: "Tercet's check of statements depends on it" },
        "standard_conforming_strings",
    ),
    (
        Unsupported("Write it in options, as in options=-c%20NAME%3DVALUE"),
        "client_min_messages default_transaction_isolation extra_float_digits idle_session_timeout
         IntervalStyle jit role synchronous_commit transaction_timeout",
    ),
];
