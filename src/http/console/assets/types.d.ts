// What the server sends. Times are seconds since 1970.

/** Text, or a tag with its link and its children. */
type Tree = string | { tag: keyof HTMLElementTagNameMap; href?: string; start?: number; children: Tree[] };
type ChatFile = { id: string; name: string };
type Line = {
  id: number;
  role: "owner" | "answer" | "report" | "notice" | "failure" | "receipt";
  text: string;
  note: string;
  tree: Tree[] | null;
  undo: number | null;
  files: ChatFile[];
};
type Question = {
  id: string;
  title: string;
  remark: string | null;
  details: string;
  always: string | null;
  asked_in: string;
};
type Progress = "thinking" | "waiting" | { text?: string; step?: string };
type News = { lines?: Line[]; progress?: Progress; questions?: Question[]; is_busy?: boolean };
type Status = {
  version: string;
  start: string;
  model: string | null;
  timezone: string;
  /** The settings that config.yaml or the environment gives, and those given here. */
  fixed: string[];
  given: string[];
  bot: { name: string | null; pairing: { link: string; size: number; path: string } | null } | null;
};
type Spent = { input: number; cached: number; output: number; unpriced: number; dollars: number };
type Run = {
  id: number;
  conversation: string;
  at: number;
  is_open: boolean;
  request: string;
  changes: string | null;
  spent: Spent;
};
type Decision = {
  id: number;
  run: number | null;
  at: number;
  origin: string;
  action: string;
  tier: string;
  target: string;
  summary: string;
  rule: string;
  decision: string;
  outcome: string;
};
type Step = { title: string; input: string; output: string };
type TaskRun = { at: string; result: string; text: string; skipped: string[]; receipt: string | null };
type Task = {
  name: string;
  kind: string;
  state: string;
  schedule: string;
  next_run: string | null;
  work: string;
  grants: string[];
  runs: TaskRun[];
};
type Skill = { name: string; folder: string; description: string; fault: string | null };
type Change = { id: string; at: number; title: string };
type Check = { part: string; status: "ok" | "off" | "failing"; detail: string; cure?: string };
type Child = Node | string | false | null | undefined | Child[];
/** Makes a page from what follows its name in the address. */
type View = (argument: string) => Promise<Child>;
