// A real authorization server on loopback: node authorization-server.ts PORT
//
// Anyone can register a client and log in. There is one predefined client per signing algorithm,
// and the client `short-lived`, whose tokens expire after a second. Their secret is `secret`.

import { generateKeyPairSync } from "node:crypto";

import Provider, { type AsymmetricSigningAlgorithm, type JWK } from "oidc-provider";

const ALGORITHMS: AsymmetricSigningAlgorithm[] = [
  "RS256",
  "RS384",
  "RS512",
  "PS256",
  "PS384",
  "PS512",
  "ES256",
  "ES384",
  "EdDSA",
];
const SCOPES = ["reports", "analysis", "monitoring", "calendar"];

const keys = [
  generateKeyPairSync("rsa", { modulusLength: 2048 }),
  generateKeyPairSync("ec", { namedCurve: "P-256" }),
  generateKeyPairSync("ec", { namedCurve: "P-384" }),
  generateKeyPairSync("ed25519"),
];

const port = Number(process.argv[2]);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: keys.map(({ privateKey }) => privateKey.export({ format: "jwk" }) as JWK) },
  scopes: ["openid", "offline_access", ...SCOPES],
  clients: [...ALGORITHMS, "short-lived"].map((id) => ({
    client_id: id,
    client_secret: "secret",
    token_endpoint_auth_method: "client_secret_post",
    grant_types: ["client_credentials"],
    response_types: [],
  })),
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, resource, { clientId }) => ({
        audience: resource,
        scope: SCOPES.join(" "),
        accessTokenFormat: "jwt",
        accessTokenTTL: clientId === "short-lived" ? 1 : 3600,
        jwt: { sign: { alg: ALGORITHMS.find((name) => name === clientId) ?? "RS256" } },
      }),
    },
  },
});
provider.listen(port, "127.0.0.1");
