// Requests to Steward. The token is kept by origin and sent by hand, so no other site or port can use it.

const KEY = "steward-login";

export const hasLogin = () => localStorage.getItem(KEY) !== null;

export function forgetLogin() {
  localStorage.removeItem(KEY);
  location.reload();
}

/** @param {string} path @param {RequestInit} [options] */
export async function request(path, options = {}) {
  const headers = { ...options.headers, authorization: `Bearer ${localStorage.getItem(KEY) ?? ""}` };
  const response = await fetch(`/console/api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("Steward cannot be reached.");
  });
  if (response.status === 401 && path !== "login") forgetLogin();
  if (!response.ok) throw new Error((await response.text()).trim() || `Error ${response.status}`);
  return response;
}

/** @template T @param {string} path @param {Record<string, string>} [query] @returns {Promise<T>} */
export const get = async (path, query = {}) => (await request(`${path}?${new URLSearchParams(query)}`)).json();

/** @template T @param {string} path @param {object} [body] @returns {Promise<T>} */
export async function post(path, body = {}) {
  const headers = { "content-type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** Carries out a chat command outside the chat. @param {string} text @returns {Promise<string>} */
export const command = (text) => post("command", { text });

/** @param {string} secret */
export async function logIn(secret) {
  localStorage.setItem(KEY, await post("login", { secret }));
}

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
