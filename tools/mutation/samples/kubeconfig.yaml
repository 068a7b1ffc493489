apiVersion: v1
kind: Config
current-context: here
contexts:
- {name: here, context: {cluster: local, user: token, namespace: shop}}
- {name: other, context: {cluster: tls, user: oidc}}
clusters:
- {name: local, cluster: {server: "https://127.0.0.1:1/prefix", insecure-skip-tls-verify: true, proxy-url: "http://127.0.0.1:2", tls-server-name: local}}
- {name: tls, cluster: {server: "https://[::1]:1", certificate-authority: ca.crt, certificate-authority-data: YQ==}}
users:
- {name: token, user: {token: secret, as: someone, as-groups: [a], as-user-extra: {scope: [b]}}}
- {name: oidc, user: {auth-provider: {name: oidc, config: {id-token: e30.eyJleHAiOjF9.e30}}}}
- {name: files, user: {tokenFile: token, client-certificate: client.crt, client-key-data: YQ==}}
