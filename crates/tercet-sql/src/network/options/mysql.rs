//! The options of MySQL's and MariaDB's clients that the engine does not apply.

use super::Rule::{Harmless, Only, Unsupported};
use super::Rules;

pub(crate) const RULES: &Rules = &[
    // Connector/J: caches, logging, failover, and the mapping of values to Java's types
    (
        Harmless,
        "allowNanAndInf allowReplicaDownConnections allowSourceDownConnections
         alwaysSendSetIsolation autoClosePStmtStreams autoDeserialize autoGenerateTestcaseScript
         autoReconnect autoReconnectForPools autoSlowLog blobsAreStrings blobSendChunkSize
         cacheCallableStmts cacheDefaultTimeZone cachePrepStmts cacheResultSetMetadata
         cacheServerConfiguration callableStmtCacheSize characterSetResults clientInfoProvider
         clobberStreamingResults clobCharacterEncoding compensateOnDuplicateKeyUpdateCounts
         connectionAttributes continueBatchOnError createDatabaseIfNotExist customCharsetMapping
         databaseTerm defaultFetchSize detectCustomCollations disconnectOnExpiredPasswords
         dontCheckOnDuplicateKeyUpdateInSQL dontTrackOpenResources dumpQueriesOnException
         elideSetAutoCommits emptyStringsConvertToZero emulateLocators emulateUnsupportedPstmts
         enableEscapeProcessing enablePacketDebug enableQueryTimeouts explainSlowQueries
         failOverReadOnly fallbackToSystemKeyStore forceConnectionTimeZoneToSession
         functionsNeverReturnBlobs gatherPerfMetrics generateSimpleParameterMetadata
         getProceduresReturnsFunctions ha.enableJMX ha.loadBalanceStrategy
         holdResultsOpenOverStatementClose ignoreNonTxTables
         includeInnodbStatusInDeadlockExceptions includeThreadDumpInDeadlockExceptions
         includeThreadNamesAsStatementComment initialTimeout interactiveClient
         jdbcCompliantTruncation largeRowSizeThreshold loadBalanceAutoCommitStatementRegex
         loadBalanceAutoCommitStatementThreshold loadBalanceBlocklistTimeout
         loadBalanceConnectionGroup loadBalanceExceptionChecker loadBalanceHostRemovalGracePeriod
         loadBalancePingTimeout loadBalanceSQLExceptionSubclassFailover
         loadBalanceSQLStateFailover loadBalanceValidateConnectionOnSwapServer
         locatorFetchBufferSize logger logSlowQueries logXaCommands maintainTimeStats
         maxAllowedPacket maxQuerySizeToLog maxReconnects metadataCacheSize
         netTimeoutForStreamingResults noAccessToProcedureBodies noDatetimeStringSync
         nullCatalogMeansCurrent nullDatabaseMeansCurrent
         overrideSupportsIntegrityEnhancementFacility packetDebugBufferSize padCharsWithSpace
         parseInfoCacheFactory pedantic pinGlobalTxToPhysicalConnection
         populateInsertRowWithDefaultValues prepStmtCacheSize prepStmtCacheSqlLimit
         preserveInstants processEscapeCodesForPrepStmts profilerEventHandler profileSQL
         queriesBeforeRetrySource queryTimeoutKillsConnection readFromSourceWhenNoReplicas
         readOnlyPropagatesToServer reconnectAtTxEnd replicationConnectionGroup
         reportMetricsIntervalMillis resourceId resultSetSizeThreshold retriesAllDown
         rewriteBatchedStatements rollbackOnPooledClose scrollTolerantForwardOnly
         secondsBeforeRetrySource selfDestructOnPingMaxOperations
         selfDestructOnPingSecondsLifetime sendFractionalSeconds sendFractionalSecondsForTime
         serverAffinityOrder serverConfigCacheFactory slowQueryThresholdMillis
         slowQueryThresholdNanos strictUpdates tcpKeepAlive tcpNoDelay tcpRcvBuf tcpSndBuf
         tcpTrafficClass tinyInt1isBit traceProtocol trackSessionState transformedBitIsBoolean
         treatMysqlDatetimeAsTimestamp treatUtilDateAsTimestamp ultraDevHack
         useColumnNamesInFindColumn useCompression useConfigs useCursorFetch useHostsInPrivileges
         useInformationSchema useJDBCCompliantTimezoneShift useLegacyDatetimeCode
         useLocalSessionState useLocalTransactionState useNanosForElapsedTime
         useOldAliasMetadataBehavior useOnlyServerErrorMessages useReadAheadInput
         useServerPrepStmts useStreamLengthsInPrepStmts useTimezone useUnbufferedInput useUnicode
         useUsageAdvisor yearIsDateType zeroDateTimeBehavior",
    ),
    // The same in the clients for Go, Node.js, Python and MariaDB, and in MySQL Shell
    (
        Harmless,
        "autocommit bigNumberStrings binary_prefix buffered checkConnLiveness columnsWithAlias
         compress compression compression-algorithms compression-level dateStrings decimalNumbers
         enableKeepAlive interpolateParams parseTime permitMysqlScheme prefer_socket program_name
         queueLimit raise_on_warnings rejectReadOnly supportBigNumbers timeTruncate tinyInt1IsBool
         use_pure useBulkStmts useMysqlMetadata waitForConnections writeTimeout",
    ),
    // Permissions for what Tercet never does: sending local files, and several statements at once
    (
        Harmless,
        "allowAllFiles allowLoadLocalInfile allowLoadLocalInfileInPath allowLocalInfile
         allowMultiQueries allowUrlInLocalInfile allow_local_infile local_infile multiStatements
         multipleStatements",
    ),
    // The server chooses the method of authentication
    (Harmless, "auth_plugin default-auth defaultAuthenticationPlugin"),
    (
        Only { values: "true 1", alternative: "Choose the user's plugin on the server" },
        "allowNativePasswords",
    ),
    (
        Only { values: "false 0", alternative: "Give the user a current plugin on the server" },
        "allowOldPasswords",
    ),
    (Only { values: "false 0", alternative: "Use ssl-mode=PREFERRED" }, "allowFallbackToPlaintext"),
    (
        Only { values: "true 1", alternative: "Name the trusted authority in ssl-ca" },
        "fallbackToSystemTrustStore",
    ),
    (
        Only { values: "false 0", alternative: "A write reports the matched rows" },
        "useAffectedRows",
    ),
    (Only { values: "true 1", alternative: "A write reports the matched rows" }, "clientFoundRows"),
    (Only { values: "false 0", alternative: "Errors name the server's address" }, "paranoid"),
    (Only { values: "false 0", alternative: "Write the host and the port in the URL" }, "dnsSrv"),
    (Only { values: "tcp", alternative: "Name a Unix socket in socket" }, "protocol"),
    (
        Unsupported("Export the authority's certificate as a PEM file, and name it in ssl-ca"),
        "ssl-capath trustCertificateKeyStorePassword trustCertificateKeyStoreType
         trustCertificateKeyStoreUrl trustStore trustStorePassword trustStoreType",
    ),
    (
        Unsupported(
            "Convert the client's certificate and key to unencrypted PEM files with openssl, and \
             name them in ssl-cert and ssl-key",
        ),
        "clientCertificateKeyStorePassword clientCertificateKeyStoreType
         clientCertificateKeyStoreUrl keyPassword keyStore keyStorePassword keyStoreType
         sslidentity sslpassword",
    ),
    (
        Unsupported(
            "Tercet checks no revocation list. Remove it, and name only a trusted authority in \
             ssl-ca",
        ),
        "ssl-crl ssl-crlpath",
    ),
    (
        Unsupported("Tercet offers only current ciphers. Restrict them further on the server"),
        "enabledSSLCipherSuites ssl-cipher ssl-fips-mode tls-ciphersuites",
    ),
    (
        Unsupported("Use ssl-mode=VERIFY_IDENTITY, which also protects the password"),
        "server-public-key-path serverPubKey serverRSAPublicKeyFile",
    ),
    (
        Unsupported("Use a password, or password_command in tercet.toml for a token"),
        "authenticationFidoCallbackHandler authenticationPlugins
         authenticationWebAuthnCallbackHandler credentialType disabledAuthenticationPlugins
         iamExpiration iamHost iamRegion idTokenFile ldapServerHostname ociConfigFile password1
         password2 password3 passwordCharacterEncoding restrictedAuth secretsManagerRegion
         secretsManagerSecretId wrapperPlugins",
    ),
    (
        Unsupported(
            "Set the variable on the server, globally or in init_connect. The URL can set \
             collation and serverTimezone",
        ),
        "init_command initSql sessionVariables sql_mode transaction_isolation tx_isolation",
    ),
    (
        Unsupported("Write the host, the user and the TLS options in the URL"),
        "address defaults-file login-path option_files priority read_default_file
         read_default_group type",
    ),
    (
        Unsupported("Start the provider's proxy or a tunnel, and put its address in the URL"),
        "cloudSqlInstance localSocketAddress namedPipePath path pipe socketFactory socksProxyHost
         socksProxyPort socksProxyRemoteDns",
    ),
    (
        Unsupported("Tercet loads no Java class. Remove it"),
        "connectionLifecycleInterceptors exceptionInterceptors propertiesTransform
         queryInterceptors",
    ),
    (Unsupported("Use --max-rows, or max_rows in tercet.toml"), "maxRows"),
    (
        Unsupported("Use --timeout, or timeout in tercet.toml"),
        "max_execution_time max_statement_time statement_timeout",
    ),
    (
        Unsupported("Remove it: each call is read-only, unless its entry has `writes = true`"),
        "readOnly transaction_read_only tx_read_only",
    ),
];
