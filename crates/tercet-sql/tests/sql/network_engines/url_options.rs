//! The options and schemes of other clients' URLs. No test here connects.

use tercet_sql::Database;
use tercet_testing::{assert_contains, assert_contains_all};

use super::open_url;

fn get_open_error(url: &str) -> String {
    Database::open(url, None).err().expect(url).to_string()
}

#[test]
fn documented_provider_urls_are_accepted() {
    for url in [
        // Supabase
        "postgres://postgres.ref:a@db.invalid:6543/postgres?sslmode=require&supa=base-pooler.x",
        "postgres://postgres.ref:a@db.invalid:6543/postgres?workaround=supabase-pooler.vercel",
        "postgres://me:a@db.invalid/postgres?pgbouncer=true&connection_limit=1",
        "postgres://postgres.ref:a@db.invalid:6543/postgres?pool_mode=transaction",
        // pgJDBC, libpq and Go
        "jdbc:postgresql://db.invalid/shop?ssl&user=me",
        "postgres://me:a?ssl&b@db.invalid/shop?connect_timeout=-1",
        "mysql://me@tcp(db.invalid:3306)/shop?tls=1&useSSL=yes",
        // Neon
        "postgresql://me:a@db.invalid/shop?sslmode=require&channel_binding=require",
        "postgresql://me:a@db.invalid/shop?options=endpoint%3Dep-1&sslnegotiation=direct",
        "jdbc:postgresql://db.invalid/shop?user=me&password=a&channelBinding=require",
        // Amazon RDS
        "postgres://me@db.invalid/shop?sslmode=verify-full&sslrootcert=global-bundle.pem",
        "jdbc:mysql://db.invalid/shop?user=me&useSSL=true&verifyServerCertificate=true",
        "mysql://me@tcp(db.invalid:3306)/shop?tls=true&allowCleartextPasswords=true",
        // Prisma
        "postgresql://me@db.invalid/shop?schema=public&socket_timeout=5&pool_timeout=0\
         &statement_cache_size=0&sslaccept=strict&max_connection_lifetime=60",
        "mysql://me@db.invalid/shop?sslaccept=strict&connect_timeout=5&socket_timeout=5",
        // SQLAlchemy's Trino dialect
        "trino://me@db.invalid/tpch?access_token=a&roles={\"hive\":\"reader\"}\
         &extra_credential=[[\"a\",\"b\"]]&legacy_primitive_types=true",
    ] {
        open_url(url);
    }
}

#[test]
fn each_libpq_option_is_accepted_or_has_an_alternative() {
    let accepted = "host=h hostaddr=127.0.0.1 port=1 dbname=d user=u password=p passfile=f \
        require_auth=md5 channel_binding=prefer connect_timeout=1 client_encoding=UTF8 options=-c \
        application_name=a fallback_application_name=a keepalives=1 keepalives_idle=1 \
        keepalives_interval=1 keepalives_count=1 tcp_user_timeout=1 replication=false \
        gssencmode=disable sslmode=require requiressl=1 sslnegotiation=postgres sslcompression=0 \
        sslcertmode=allow sslrootcert=f sslsni=1 ssl_min_protocol_version=TLSv1.3 \
        ssl_max_protocol_version=TLSv1.2 min_protocol_version=3.0 max_protocol_version=latest \
        krbsrvname=p gsslib=gssapi gssdelegation=0 target_session_attrs=prefer-standby \
        load_balance_hosts=random sslcert=c&sslkey=k";
    for option in accepted.split(' ') {
        open_url(&format!("postgres://me@db.invalid/shop?{option}"));
    }
    let rejected = "service sslcrl sslcrldir sslpassword sslkeylogfile requirepeer oauth_issuer \
        oauth_client_id oauth_client_secret oauth_scope scram_client_key scram_server_key";
    for name in rejected.split(' ') {
        let error = get_open_error(&format!("postgres://me@db.invalid/shop?{name}=x"));
        assert_contains(&error, &format!("the option {name} is not supported. "));
        assert!(!error.contains("known option") && !error.contains("Did you mean"), "{error}");
    }
}

#[test]
fn rejected_option_is_named_as_typed_with_an_alternative() {
    for (scheme, option, alternative) in [
        ("postgres", "gssEncMode=require", "sslmode=verify-full"),
        ("postgres", "sslFactory=org.postgresql.ssl.NonValidatingFactory", "sslmode=require"),
        ("postgres", "wrapperPlugins=iam", "password_command"),
        ("postgres", "sslcert=server-ca.pem", "sslrootcert"),
        ("postgres", "sslidentity=client.p12", "sslkey"),
        ("postgres", "standard_conforming_strings=off", "only as on"),
        ("postgres", "targetServerType=leader", "primary"),
        ("postgres", "require_auth=md5,!password", "a list such as"),
        ("postgres", "statement_timeout=5 weeks", "milliseconds"),
        ("postgres", "ssl_max_protocol_version=TLSv1.1", "TLSv1.2"),
        ("mysql", "trustCertificateKeyStoreUrl=file:a.jks", "ssl-ca"),
        ("mysql", "sessionVariables=sql_mode=ANSI", "init_connect"),
        ("mysql", "readOnly=true", "writes = true"),
        ("mysql", "max_execution_time=5", "--timeout"),
        ("mysql", "connectTimeout=soon", "milliseconds"),
        ("mysql", "connect_timeout=soon", "seconds"),
        ("mysql", "sslMode=Amazon RDS", "VERIFY_IDENTITY"),
        ("mysql", "enabledTLSProtocols=TLSv1,TLSv1.1", "TLSv1.2"),
        ("trino", "KerberosPrincipal=me", "accessToken"),
        ("trino", "externalAuthentication=true", "password_command"),
        ("trino", "SSLTrustStoreType=JKS", "PEM"),
    ] {
        let url = format!("{scheme}://me@db.invalid/shop?password=hunter2&{option}");
        let error = get_open_error(&url);
        assert_contains_all(&error, &[option.split('=').next().unwrap(), alternative]);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn misspelled_option_gets_a_suggestion() {
    let error = get_open_error("postgres://me@db.invalid/shop?Search_Pth=a");
    assert_contains_all(error, &["option Search_Pth is not supported", "`search_path`"]);
    assert_contains(get_open_error("mysql://me@db.invalid?a%1Bb=1"), "option a");
    assert!(!get_open_error("mysql://me@db.invalid?a%1Bb=1").contains('\x1b'));
}

#[test]
fn ignored_option_is_not_suggested() {
    let error = get_open_error("mysql://me@db.invalid?rejectReadOnli=true");
    assert!(error.contains("rejectReadOnli") && !error.contains("rejectReadOnly"), "{error}");
}

#[test]
fn unknown_option_is_named_unless_it_follows_a_password() {
    for query in ["hunter2=1&password=a", "allowNativePasswords=true&hunter2=1"] {
        assert_contains(get_open_error(&format!("mysql://me@db.invalid?{query}")), "hunter2");
    }
    for url in ["mysql://me@db.invalid?password=a&hunter2=1", "mysql://me:1?hunter2=@db.invalid"] {
        assert!(!get_open_error(url).contains("hunter2"), "{url}");
    }
}

#[test]
fn unsupported_scheme_error_names_the_fix() {
    for (scheme, fix) in [
        ("sqlite", "the path of the database file"),
        ("postgress", "Did you mean `postgres`"),
        ("prisma+postgres", "direct postgres:// URL"),
        ("jdbc:aws-wrapper:postgresql", "password_command"),
        ("jdbc:mysql:loadbalance", "one host"),
        ("mssql+pyodbc", "Trino connector"),
        ("redshift", "Redshift is not supported"),
        ("tidb", "Write mysql://"),
    ] {
        let error = get_open_error(&format!("{scheme}://me:hunter2@db.invalid/shop"));
        assert_contains_all(&error, &["the supported URL schemes are postgres://", fix]);
        assert!(!error.contains("hunter2"), "{error}");
    }
}
