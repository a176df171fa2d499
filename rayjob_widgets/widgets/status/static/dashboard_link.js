// A dashboard on the kernel's loopback is reached through jupyter-server-proxy, if that is there.

const CHECK_MS = 250;
const LOOPBACK = /^(127\.0\.0\.1|localhost|\[::1\])$/;

async function proxyPrefix() {
  const settings = document.getElementById("jupyter-config-data")?.textContent ?? "{}";
  const { baseUrl = "/" } = JSON.parse(settings);
  const answer = await fetch(`${baseUrl}server-proxy/servers-info`).catch(() => null);
  return answer?.ok ? `${baseUrl}proxy/` : null;
}

// `el` is inside the status panel, or will be.
export function keepLinksWorking(el, signal) {
  let prefix;
  async function fix() {
    const links = el
      .closest(".rjw-status")
      ?.querySelectorAll("a.rjw-dashboard:not([data-checked])");
    for (const link of links ?? []) {
      link.dataset.checked = "true";
      const url = new URL(link.href);
      if (!LOOPBACK.test(url.hostname) || url.protocol !== "http:") continue;
      prefix ??= proxyPrefix();
      if (await prefix) {
        link.href = `${await prefix}${url.port || 80}${url.pathname}${url.hash}`;
      } else if (!LOOPBACK.test(location.hostname)) {
        link.removeAttribute("href");
        link.title = "It listens only on the kernel's machine.";
        link.textContent = "Dashboard needs jupyter-server-proxy";
      }
    }
  }
  const timer = setInterval(fix, CHECK_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
}
