// Keeps conversations in IndexedDB, which has room for their pictures. A conversation is
// {id, revision, settings, messages}. The list reads only `summaries`, and so loads no messages.
const STORES = ["summaries", "conversations"];

const result = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const database = (async () => {
  const request = indexedDB.open("fresco", 1);
  request.onupgradeneeded = () => STORES.forEach((name) => request.result.createObjectStore(name, { keyPath: "id" }));
  return result(request);
})();

/** Calls `work` with the two stores, and waits until its changes are committed. */
async function transact(mode, work) {
  const transaction = (await database).transaction(STORES, mode);
  const committed = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  const [value] = await Promise.all([work(...STORES.map((name) => transaction.objectStore(name))), committed]);
  return value;
}

const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export const newConversation = (settings, messages = []) => ({ id: newId(), revision: 0, settings, messages });

/** Returns {id, title} for each conversation, the latest first. */
export async function list() {
  const all = await transact("readonly", (summaries) => result(summaries.getAll()));
  return all.sort((one, other) => other.updated - one.updated);
}

export const load = (id) => transact("readonly", (_, conversations) => result(conversations.get(id)));

/** If another tab has changed the conversation, this one gets a new id, and both are kept. */
export function save(conversation, title, messages) {
  return transact("readwrite", async (summaries, conversations) => {
    const stored = await result(summaries.get(conversation.id));
    if (stored && stored.revision > conversation.revision) conversation.id = newId();
    conversation.revision += 1;
    const { id, revision, settings } = conversation;
    summaries.put({ id, revision, title, updated: Date.now() });
    conversations.put({ id, revision, settings, messages });
  });
}

export const remove = (id) => transact("readwrite", (...stores) => stores.forEach((store) => store.delete(id)));
